"""Fits a run's head on its stored features, and chooses the regularisation on validation."""

import time
from dataclasses import dataclass

import numpy as np
import torch

from halftone.data.balance import class_weights
from halftone.data.leaks import counted_split
from halftone.data.packed import PackedSplit
from halftone.features.linear import DECAYS, USUAL_PENALTY, Head, Regression
from halftone.features.tables import Extraction, FeatureTable, TableList, tables_of
from halftone.models.training_record import EpochRow
from halftone.task import image_losses
from halftone.train.job import Job
from halftone.train.state import BestEpoch
from halftone.train.validation import Validation, measure

# Weaker penalties to try after the best one, unless the recipe has a patience.
PATIENCE = 2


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
    recipe.check_possible(job.variant, len(val) > 0, train.info.task)
    tables = [FeatureTable.load(path) for path in TableList.load(tables_of(job.name)).paths()]
    features, held_out = np.concatenate([table.of(train) for table in tables]), tables[0].of(val)
    labels, classes = np.concatenate([train.targets] * len(tables)), len(train.info.classes)
    # Sampling and weighting are one and the same for a fit on all images at once.
    weights = None if recipe.balance == "none" else class_weights(labels, classes)
    fixed = recipe.init.head_decay or (None if len(val) else USUAL_PENALTY / len(train))
    decays = (fixed,) if fixed else DECAYS
    # For a start, the loss is the steadier guide. The run's own metric then judges what follows.
    metric = recipe.monitor(train.info.task) if recipe.is_probe else "loss"
    patience = (recipe.is_probe and recipe.patience) or PATIENCE

    history, kept = list[EpochRow](), None
    heads = Regression(features, classes).path(labels, decays, class_weights=weights, loss=recipe.loss)
    for number, head in enumerate(heads, 1):
        fit, result = measure(head.logits(features), labels), Validation.skipped(train.info)
        if len(val):
            result = measure(logits := head.logits(held_out), val.targets)
            if weights is not None:  # or the choice would undo the balance
                result.metrics["loss"] = _weighted_loss(logits, val.targets, weights)
        history.append(
            EpochRow.model_validate(
                {
                    "epoch": number,
                    "step": number,
                    "image_size": 0,
                    "lr": 0,
                    "loss_scale": 1,
                    "skipped_steps": 0,
                }
                | {"seconds": time.perf_counter() - started, **fit.named("train"), **result.named("val")}
            )
        )
        candidate = result.as_best(number, 0, metric)
        if kept is None or candidate.beats(kept[1]):
            kept = head, candidate
        if number - kept[1].epoch >= patience:
            break
    assert kept is not None
    return FittedHead(*kept, list(decays[: len(history)]), history, tables[0].extraction)


def _weighted_loss(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    scores, truth, own = map(torch.from_numpy, (logits, labels, weights))
    return image_losses(scores, truth, class_weights=own).mean().item()
