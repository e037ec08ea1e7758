"""What a student is chosen against: its teacher, and its own network frozen under a head on the labels."""

from pathlib import Path

import numpy as np
import torch

from halftone.config.plan import Plan
from halftone.config.recipe import ProbeRecipe
from halftone.core.device.select import device_name
from halftone.core.progress import progress
from halftone.core.runs import RunName
from halftone.data.packed import PackedSplit
from halftone.evaluate.latency import latencies
from halftone.evaluate.run_record import Alternative, Choice
from halftone.evaluate.scores import score
from halftone.features.tables import FeatureTable, TableList, tables_of
from halftone.inference.model import load_model
from halftone.inference.split_outputs import ProbeOutputs, split_outputs
from halftone.models.model_card import read_card, size_mb
from halftone.train.fitted_head import fit_head
from halftone.train.job import Job
from halftone.train.teachers import teacher_dir

CPU = torch.device("cpu")


def measure_choice(plan: Plan, run: RunName, test: PackedSplit, metric: str, device: torch.device) -> Choice:
    """`run` is the student. Both alternatives keep what a paired comparison by `metric` needs."""

    def alternative(
        folder: Path, logits: np.ndarray, thresholds: list[float] | None, ms: float
    ) -> Alternative:
        scores = score(logits, test.targets, thresholds=thresholds)
        scores.keep_for_review(metric, logits)
        return Alternative(test=scores, size_mb=size_mb(folder), milliseconds=ms)

    job = Job.from_plan(plan, run)
    assert job.recipe.teacher
    card, recipe = read_card(folder := teacher_dir(job.recipe.teacher))
    with progress(f"Comparing {run} with {job.recipe.teacher}"):
        teacher = (
            ProbeOutputs(folder)(test)
            if isinstance(recipe, ProbeRecipe)
            else split_outputs(load_model(folder, device), test)
        )
        fitted, table = fit_head(job), FeatureTable.load(TableList.load(tables_of(job.name)).paths()[0])
        models = [load_model(one, CPU) for one in (folder, run.model_dir)]
        (slow, fast), runtime = latencies(models, test.pixels(0))
        frozen = fitted.head.logits(table.of(test))
        return Choice(
            teacher_name=job.recipe.teacher,
            teacher_is_probe=isinstance(recipe, ProbeRecipe),
            teacher=alternative(folder, teacher.logits, card.thresholds, slow),
            frozen=alternative(run.model_dir, frozen, fitted.best.thresholds, fast),
            cpu=device_name(CPU),
            runtime=runtime,
        )
