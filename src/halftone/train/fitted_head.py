"""Fits a run's head on its stored features, and chooses the regularisation on validation."""

import time
from dataclasses import dataclass

import numpy as np

from halftone.config.recipe import ProbeRecipe
from halftone.core.progress import track
from halftone.data.leaks import counted_split
from halftone.data.packed import PackedSplit
from halftone.features.linear import DECAYS, USUAL_PENALTY, Head, Regression
from halftone.features.tables import Extraction, FeatureTable, TableList, tables_of
from halftone.metrics import check_recipe
from halftone.models.training_record import EpochRow
from halftone.task import TASKS
from halftone.train.best import BestEpoch, Validation, measure
from halftone.train.job import Job

# Weaker penalties to try after the best one, unless the recipe has a patience.
PATIENCE = 2
# A fit is recorded as an epoch is.
_NO_STEPS = {"image_size": 0, "lr": 0, "loss_scale": 1, "skipped_steps": 0}


@dataclass(frozen=True)
class FittedHead:
    head: Head
    best: BestEpoch
    # One of each for every fit that was tried.
    decays: list[float]
    history: list[EpochRow]
    extraction: Extraction


def fit_head(job: Job) -> FittedHead:
    recipe, started = job.recipe, time.perf_counter()
    train, val = PackedSplit(job.data_dir, "train"), counted_split(job.data_dir, "val")
    recipe.check_possible(job.variant, len(val) > 0)
    check_recipe(job.variant, recipe, task := TASKS[train.info.task])
    tables = [FeatureTable.load(path) for path in TableList.load(tables_of(job.name)).paths()]
    features, held_out = np.concatenate([table.of(train) for table in tables]), tables[0].of(val)
    labels, classes = np.concatenate([train.targets] * len(tables)), len(train.info.classes)
    # Sampling and weighting are one and the same for a fit on all images at once.
    weights = None if recipe.balance == "none" else task.class_weights(labels, classes)
    fixed = recipe.init.head_decay or (None if len(val) else USUAL_PENALTY / len(train))
    decays = (fixed,) if fixed else DECAYS
    # A head that fine-tuning starts from is chosen by the loss, which is less noisy than the run's metric.
    metric, patience = "loss", PATIENCE
    if isinstance(recipe, ProbeRecipe):
        metric, patience = recipe.monitor(train.info.task), recipe.patience or PATIENCE

    history, best = list[EpochRow](), None
    heads = Regression(features, classes).path(labels, decays, class_weights=weights, loss=recipe.loss)
    for number, head in enumerate(track(heads, "Fitting the head", len(decays)), 1):
        fit, result = measure(head.logits(features), labels), Validation.skipped(train.info)
        if len(val):
            result = measure(logits := head.logits(held_out), val.targets)
            if weights is not None:  # or the choice would undo the balance
                result.metrics["loss"] = float(task.losses(logits, val.targets, class_weights=weights).mean())
        row = {"epoch": number, "step": number, "seconds": time.perf_counter() - started} | _NO_STEPS
        history.append(EpochRow.model_validate(row | fit.named("train") | result.named("val")))
        candidate = result.as_best(number, 0, metric)
        if best is None or candidate.beats(best[1]):
            best = head, candidate
        if number - best[1].epoch >= patience:
            break
    assert best is not None
    return FittedHead(*best, list(decays[: len(history)]), history, tables[0].extraction)
