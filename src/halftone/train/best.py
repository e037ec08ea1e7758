"""Scores on the validation split, and which epoch or fitted head they make the best."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from halftone import metrics
from halftone.data.packed import DatasetInfo
from halftone.task import TASKS, Task


class BestEpoch(BaseModel):
    epoch: int
    phase: int
    # On validation, where they were measured and finite. A higher score is better.
    score: float | None
    loss: float | None
    thresholds: list[float] | None = None

    def beats(self, other: "BestEpoch") -> bool:
        if self.loss is None or other.loss is None:
            # Of two epochs without a finite loss, the one that was validated has more to say.
            return self.loss is not None or (other.loss is None and self.score is not None)
        return (self.score or 0, -self.loss) > (other.score or 0, -other.loss)


@dataclass(frozen=True)
class Validation:
    # None where it was not measured, or is not finite.
    metrics: dict[str, float | None]
    thresholds: list[float] | None

    @classmethod
    def skipped(cls, data: DatasetInfo) -> "Validation":
        thresholds = TASKS[data.task].default_thresholds(len(data.classes))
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
