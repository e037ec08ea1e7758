"""Scores a run on the validation split, with the batches dealt out among the workers."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from halftone import metrics
from halftone.core.device.memory import InParts
from halftone.core.device.select import without_autotuning
from halftone.data.images.framing import Preprocessing
from halftone.data.loader.augment import Normalizer
from halftone.data.loader.eval_loader import EvalLoader, aspects_of, by_mean_aspect
from halftone.data.packed import DatasetInfo
from halftone.task import TASKS, Task
from halftone.train.build import Run
from halftone.train.state import BestEpoch
from halftone.train.step import TrainStep


@dataclass(frozen=True)
class Validation:
    # None where it was not measured, or is not finite.
    metrics: dict[str, float | None]
    thresholds: list[float] | None

    @classmethod
    def skipped(cls, data: DatasetInfo) -> "Validation":
        thresholds = [0.5] * len(data.classes) if data.task == "multi_label" else None
        return cls(dict.fromkeys(["loss", *metrics.metrics_of(TASKS[data.task])]), thresholds)

    def named(self, split: str) -> dict[str, float | None]:
        return {f"{split}_{name}": value for name, value in self.metrics.items()}

    def as_best(self, epoch: int, phase: int, metric: str) -> BestEpoch:
        score, loss = self.metrics[metric], self.metrics["loss"]
        score = -loss if metric == "loss" and loss is not None else score
        return BestEpoch(epoch=epoch, phase=phase, score=score, loss=loss, thresholds=self.thresholds)


def measure(logits: np.ndarray, labels: np.ndarray) -> Validation:
    thresholds = Task.of_labels(labels).choose_thresholds(logits, labels)
    measured = metrics.measure(logits, labels, thresholds)
    return Validation(
        {name: value if math.isfinite(value) else None for name, value in measured.items()}, thresholds
    )


class Validator:
    def __init__(self, run: Run) -> None:
        self._run = run
        # For the current phase.
        self._view: Preprocessing | None = None
        self._loader: EvalLoader | None = None

    @torch.no_grad()
    def score(self, view: Preprocessing) -> Validation:
        run, network = self._run, self._run.step.result
        if view != self._view or self._loader is None:
            self._loader = None  # first, to make room for the next
            self._view, self._loader = view, self._load(view)
            self._logits = InParts(partial(_logits, run.step, Normalizer(view, run.device)))
        run.distributed.broadcast(network.buffers())
        was_training = network.training
        network.eval()
        own_rows, parts = list[int](), list[Tensor]()
        # Nearly every rectangular batch has a shape of its own.
        with without_autotuning() if view.rectangular else nullcontext():
            for rows, pixels in self._loader.pixels():
                parts += self._logits(pixels)
                own_rows += rows
        network.train(was_training)
        logits = torch.zeros(len(run.val), len(run.val.info.classes))
        if parts:
            logits[own_rows] = torch.cat(parts).cpu()
        return measure(run.distributed.all_reduce_sum(logits).numpy(), run.val.targets)

    def _load(self, view: Preprocessing) -> EvalLoader:
        run = self._run
        groups = by_mean_aspect(aspects_of(run.val), view, run.recipe.evaluation.batch_size)
        groups = groups[run.distributed.rank :: run.distributed.size]
        resident_mb, prefetcher = run.runner.validation_mb, run.loader.prefetcher
        return EvalLoader(run.val, view, groups, run.device, resident_mb, prefetcher, repeats=True)


def _logits(train_step: TrainStep, normalize: Normalizer, pixels: Tensor) -> Tensor:
    images = normalize(pixels)
    with train_step.policy.forward():
        return train_step.result(images).float()
