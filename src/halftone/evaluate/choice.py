"""What a student is chosen against: its teacher, and its own network frozen under a head on the labels."""

import time
from pathlib import Path
from statistics import median

import numpy as np
import torch

from halftone.config.plan import Plan
from halftone.config.recipe import ProbeRecipe
from halftone.core.device.select import device_name
from halftone.core.progress import progress
from halftone.core.runs import RunName
from halftone.data.packed import PackedSplit
from halftone.evaluate.run_record import Alternative, Choice
from halftone.evaluate.scores import score
from halftone.features.tables import FeatureTable, TableList, tables_of
from halftone.inference.model import Model, load_model
from halftone.inference.split_outputs import ProbeOutputs, split_outputs
from halftone.models.model_card import read_card, size_mb
from halftone.train.fitted_head import fit_head
from halftone.train.job import Job
from halftone.train.teachers import teacher_dir

CPU = torch.device("cpu")
WARM_UP_PASSES, ROUNDS = 2, 7
# A round repeats the pass for at least this long, since a thread's clock may tick only every 16 ms.
ROUND_SECONDS = 0.1


def measure_choice(plan: Plan, run: RunName, test: PackedSplit, metric: str, device: torch.device) -> Choice:
    """`run` is the student. Both alternatives keep what a paired comparison by `metric` needs."""

    def alternative(folder: Path, logits: np.ndarray, thresholds: list[float] | None) -> Alternative:
        scores = score(logits, test.targets, thresholds=thresholds)
        scores.keep_for_review(metric, logits)
        milliseconds = milliseconds_a_photo(load_model(folder, CPU), test.pixels(0))
        return Alternative(test=scores, size_mb=size_mb(folder), milliseconds=milliseconds)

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
        return Choice(
            teacher_name=job.recipe.teacher,
            teacher_is_probe=isinstance(recipe, ProbeRecipe),
            teacher=alternative(folder, teacher.logits, card.thresholds),
            frozen=alternative(run.model_dir, fitted.head.logits(table.of(test)), fitted.best.thresholds),
            cpu=device_name(CPU),
        )


def milliseconds_a_photo(model: Model, pixels: np.ndarray) -> float:
    """From a framed photo to its answer, on one thread of the CPU.

    It is that thread's processor time, so other programs on the machine hardly change it.
    """
    batch, threads = model.framed(pixels)[None], torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for _ in range(WARM_UP_PASSES):
            model.run(batch)
        rounds = []
        for _ in range(ROUNDS):
            started, passes = time.thread_time(), 0
            while (seconds := time.thread_time() - started) < ROUND_SECONDS:
                model.run(batch)
                passes += 1
            rounds.append(seconds / passes)
    finally:
        torch.set_num_threads(threads)
    return float(f"{1000 * median(rounds):.3g}")
