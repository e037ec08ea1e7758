"""The teach stage: trains each student's teacher, and has it answer the images that students learn from.

With no student among the variants it only writes empty notes, and imports nothing heavy.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING

from halftone.config.recipe import TrainedRecipe
from halftone.core.runs import RunName
from halftone.train.teachers import TEACHERS_DIR, answers_file, model_digest, note_teacher, teacher_dir

if TYPE_CHECKING:
    from halftone.config.plan import Plan


def main(plan: Plan) -> None:
    settings = plan.settings("teach")
    shutil.rmtree(TEACHERS_DIR, ignore_errors=True)
    for name, _ in settings["teachers"]:
        from halftone.train.main import train_teacher

        recipe = plan.run(RunName(name)).recipe
        print(f"Teacher: {name}", flush=True)
        note_teacher(name, recipe.teacher)
        train_teacher(plan, RunName(name))
        if isinstance(recipe, TrainedRecipe):  # A probe's answers follow at once from its stored features
            _answer(plan, name)
    for run, teacher in settings["runs"].items():
        note_teacher(run, teacher)


def _answer(plan: Plan, name: str) -> None:
    """Runs the teacher on the training images, with and without labels, that it has not answered before."""
    import numpy as np

    from halftone.config.runtime import RuntimeSettings
    from halftone.core.device.select import pick_device
    from halftone.core.device.sharing import machine_share
    from halftone.core.progress import progress
    from halftone.data.packed import PREPARED_DIR, PackedSplit, unlabelled_training
    from halftone.features.extract import parts_of
    from halftone.features.store import update_table
    from halftone.features.tables import Extraction, FeatureTable
    from halftone.inference.model import load_model
    from halftone.inference.split_outputs import split_outputs
    from halftone.models.training_record import TRAINING_FILE, TrainingRecord

    folder, title = teacher_dir(name), f"Answers of {name}"
    splits = [PackedSplit(PREPARED_DIR, "train"), unlabelled_training(PREPARED_DIR)]
    device = RuntimeSettings.from_params(plan.unkeyed()).own_device
    hardware = TrainingRecord.load(folder / TRAINING_FILE).hardware

    def compute(keys: np.ndarray) -> Iterator[FeatureTable]:
        with machine_share(device), progress(title, len(keys)) as show:
            model = load_model(folder, pick_device(device))
            for part in parts_of(splits, keys):
                logits, _, features = split_outputs(model, part.split, part.rows)
                show.add(len(part.keys))
                extraction = Extraction(hardware=hardware, images=len(logits), seconds=0, peak_memory_mb=0)
                yield FeatureTable(part.keys, np.hstack([logits, features]), extraction)

    update_table(answers_file(name), f"teacher-{model_digest(folder)[:16]}", title, splits, compute)
