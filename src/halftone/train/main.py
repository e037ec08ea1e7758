"""The train stage. A probe is fitted on stored features, and only other runs import torch."""

import os
from pathlib import Path

from halftone.config.plan import Plan
from halftone.config.recipe import ProbeRecipe
from halftone.core.files import file_sha256, json_sha256, scratch_dir
from halftone.core.machine import under_torchrun
from halftone.core.runs import RunName
from halftone.data.leaks import LEAKS_FILE
from halftone.features.tables import tables_of
from halftone.train import teachers
from halftone.train.job import Job
from halftone.train.probe import train_probe


def main(plan: Plan, run: RunName) -> None:
    _train(plan, run, run.model_dir, copies=[teachers.teacher_dir(str(run))])


def train_teacher(plan: Plan, run: RunName) -> None:
    """DVC deletes data/teachers whenever `teach` runs, so the latest of each teacher is also kept aside."""
    folder, kept = teachers.teacher_dir(str(run)), scratch_dir() / "teachers" / str(run)
    _train(plan, run, folder, copies=[kept, run.model_dir])
    if not isinstance(plan.run(run).recipe, ProbeRecipe):  # which is refitted in seconds
        teachers.copy_model(folder, kept)


def _train(plan: Plan, run: RunName, folder: Path, copies: list[Path]) -> None:
    """Trains into `folder`, unless one of the `copies` holds the model of this very run."""
    job = teachers.with_teacher(Job.from_plan(plan, run)).model_copy(update={"model_dir": folder.resolve()})
    if isinstance(job.recipe, ProbeRecipe):
        if not under_torchrun() or os.environ["RANK"] == "0":
            train_probe(job)
        return
    settings, files = plan.settings("train"), (LEAKS_FILE, tables_of(job.name))
    key = json_sha256([job.work_dir.name, settings, [file_sha256(file) for file in files if file.is_file()]])
    if not under_torchrun() and teachers.reuse(key, copies, folder):
        print(f"{run} was already trained with these settings and data, and is copied.")
        return
    from halftone.train.launch import launch

    launch(job, run, settings)
    if not under_torchrun():
        teachers.remember(key, folder)
