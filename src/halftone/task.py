"""What a label is, and all that follows from it: the loss, the probabilities and the answers.

With N images and C classes, logits are N × C. Labels and answers are N class numbers for single-label data,
and N × C flags for multi-label data. Methods take NumPy arrays and need no torch, except those for tensors:
`loss`, `divergence` and `tensor_*`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

TaskName = Literal["single_label", "multi_label"]
# With fewer positives or negatives, a fitted threshold is noise.
FEWEST_FOR_A_THRESHOLD = 5


@dataclass(frozen=True)
class Batch:
    images: Tensor
    labels: Tensor
    # The images that count towards the loss. The others only pad a micro-batch too small for BatchNorm.
    counted: slice
    # With mixup or CutMix: the labels of the images that were mixed in, and the weight of the first labels.
    other_labels: Tensor | None = None
    weight: Tensor | None = None
    class_weights: Tensor | None = None
    # Where the images, and those that were mixed in, lie in their split.
    rows: Tensor | None = None
    other_rows: Tensor | None = None


class Task(ABC):
    name: TaskName
    multi_label: bool

    @staticmethod
    def of_labels(labels: np.ndarray | Tensor) -> Task:
        return MULTI_LABEL if labels.ndim == 2 else SINGLE_LABEL

    @staticmethod
    def of_thresholds(thresholds: Sequence[float] | None) -> Task:
        """Only a multi-label model has thresholds."""
        return SINGLE_LABEL if thresholds is None else MULTI_LABEL

    @abstractmethod
    def outcomes(self, classes: int) -> int:
        """Among how many outcomes one probability is shared: all classes, or a label's yes and no."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """In float64, with the classes along the last axis."""

    @abstractmethod
    def confidence(self, logits: np.ndarray) -> np.ndarray:
        """For each image, the probability of its likeliest class, or of its least certain yes or no."""

    @abstractmethod
    def decide(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> np.ndarray:
        """The answers. A label applies where its probability is above its threshold, by default 0.5."""

    def choose_thresholds(self, logits: np.ndarray, labels: np.ndarray) -> list[float] | None:
        """For each label of multi-label data, the probability that gives the best F1."""
        return None

    def default_thresholds(self, classes: int) -> list[float] | None:
        return None

    def correct(self, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each image, whether its whole answer is right."""
        return (answers == labels).all(tuple(range(1, labels.ndim)))

    @abstractmethod
    def in_top(self, logits: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
        """For each image, whether its class is among the `k` likeliest, or all its labels are right.

        Ties go to the lower class number, and logits that are not finite are wrong.
        """

    @abstractmethod
    def flags(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """N × C: whether each class applies to each image."""

    def soft_targets(
        self, labels: np.ndarray, classes: int, smoothing: float = 0.0, over: str = "all"
    ) -> np.ndarray:
        """N × C probabilities, with `smoothing` spread over "all" outcomes or over the wrong "others"."""
        smoothing = self._smoothing_over_all(smoothing, over, classes)
        return self.flags(labels, classes) * (1 - smoothing) + smoothing / self.outcomes(classes)

    @abstractmethod
    def losses(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        smoothing: float = 0.0,
        over: str = "all",
        class_weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """Each image's cross-entropy in float64. For multi-label data it is the mean over the labels."""

    @abstractmethod
    def class_weights(self, labels: np.ndarray, classes: int) -> np.ndarray:
        """Weights that balance the loss: of each class's images, or of each label's positives."""

    @abstractmethod
    def sampling_shares(self, labels: np.ndarray) -> np.ndarray:
        """For each image, the chance of being drawn that balances the classes."""

    def loss(self, logits: Tensor, batch: Batch, smoothing: float = 0.0, over: str = "all") -> Tensor:
        """The training loss, summed over the images that count."""
        logits = logits.float()
        losses = self.tensor_losses(logits, batch.labels, smoothing, over, batch.class_weights)
        if batch.other_labels is not None and batch.weight is not None:
            others = self.tensor_losses(logits, batch.other_labels, smoothing, over, batch.class_weights)
            losses = others.lerp(losses, batch.weight)
        return losses[batch.counted].sum()

    @abstractmethod
    def divergence(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        """Each image's Kullback-Leibler divergence from the teacher's probabilities, scaled as `losses`."""

    @abstractmethod
    def tensor_losses(
        self,
        logits: Tensor,
        labels: Tensor,
        smoothing: float = 0.0,
        over: str = "all",
        class_weights: Tensor | None = None,
    ) -> Tensor: ...

    @abstractmethod
    def tensor_confidence(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def tensor_hits(self, logits: Tensor, labels: Tensor, k: int) -> Tensor:
        """`in_top` for tensors."""

    def _smoothing_over_all(self, smoothing: float, over: str, classes: int) -> float:
        """PyTorch spreads the smoothing over all outcomes, the true one included."""
        outcomes = self.outcomes(classes)
        return smoothing * (outcomes / (outcomes - 1) if over == "others" else 1)


class SingleLabel(Task):
    """Each image has exactly one class."""

    name, multi_label = "single_label", False

    def outcomes(self, classes: int) -> int:
        return classes

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(_log_softmax(logits))

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        return self.probabilities(logits).max(-1)

    def decide(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> np.ndarray:
        return logits.argmax(-1)

    def in_top(self, logits: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
        true = np.take_along_axis(logits, labels[:, None], 1)
        earlier = np.arange(logits.shape[1]) < labels[:, None]
        return np.isfinite(logits).all(1) & (((logits > true) | ((logits == true) & earlier)).sum(1) < k)

    def flags(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return labels[:, None] == np.arange(classes)

    def losses(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        smoothing: float = 0.0,
        over: str = "all",
        class_weights: np.ndarray | None = None,
    ) -> np.ndarray:
        logs = _log_softmax(logits)
        losses = -logs[np.arange(len(labels)), labels]
        if smoothing := self._smoothing_over_all(smoothing, over, logits.shape[1]):
            losses = (1 - smoothing) * losses - smoothing * logs.mean(1)
        return losses if class_weights is None else losses * class_weights[labels]

    def class_weights(self, labels: np.ndarray, classes: int) -> np.ndarray:
        counts = np.bincount(labels, minlength=classes)
        return (len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)

    def sampling_shares(self, labels: np.ndarray) -> np.ndarray:
        weights = 1 / np.bincount(labels)[labels]
        return weights / weights.sum()

    def divergence(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        return (teacher_logits.softmax(1) * (teacher_logits.log_softmax(1) - logits.log_softmax(1))).sum(1)

    def tensor_losses(
        self,
        logits: Tensor,
        labels: Tensor,
        smoothing: float = 0.0,
        over: str = "all",
        class_weights: Tensor | None = None,
    ) -> Tensor:
        from torch.nn.functional import cross_entropy

        smoothing = self._smoothing_over_all(smoothing, over, logits.shape[1])
        losses = cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        return losses if class_weights is None else losses * class_weights.index_select(0, labels)

    def tensor_confidence(self, logits: Tensor) -> Tensor:
        return logits.softmax(1).amax(1)

    def tensor_hits(self, logits: Tensor, labels: Tensor, k: int) -> Tensor:
        import torch

        true = logits.gather(1, labels[:, None])
        earlier = torch.arange(logits.shape[1], device=logits.device) < labels[:, None]
        return logits.isfinite().all(1) & (((logits > true) | ((logits == true) & earlier)).sum(1) < k)


class MultiLabel(Task):
    """Each label is a question of its own, with yes or no for an answer."""

    name, multi_label = "multi_label", True

    def outcomes(self, classes: int) -> int:
        return 2

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        logits = logits.astype(np.float64)
        return np.exp(logits - np.logaddexp(0, logits))

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        return self.probabilities(np.abs(logits).min(-1))

    def decide(self, logits: np.ndarray, thresholds: Sequence[float] | None = None) -> np.ndarray:
        cuts = np.array(0.5 if thresholds is None else thresholds)
        return logits > np.log(cuts) - np.log1p(-cuts)

    def choose_thresholds(self, logits: np.ndarray, labels: np.ndarray) -> list[float]:
        return [_best_threshold(scores, flags) for scores, flags in zip(logits.T, labels.T, strict=True)]

    def default_thresholds(self, classes: int) -> list[float]:
        return [0.5] * classes

    def in_top(self, logits: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
        return np.isfinite(logits).all(1) & self.correct(self.decide(logits), labels)

    def flags(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return labels

    def losses(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        smoothing: float = 0.0,
        over: str = "all",
        class_weights: np.ndarray | None = None,
    ) -> np.ndarray:
        targets = self.soft_targets(labels, logits.shape[1], smoothing, over)
        logits = logits.astype(np.float64)
        positive = targets if class_weights is None else targets * class_weights
        return (positive * np.logaddexp(0, -logits) + (1 - targets) * np.logaddexp(0, logits)).mean(1)

    def class_weights(self, labels: np.ndarray, classes: int) -> np.ndarray:
        positives = labels.sum(0)
        return (np.maximum(len(labels) - positives, 1) / np.maximum(positives, 1)).astype(np.float32)

    def sampling_shares(self, labels: np.ndarray) -> np.ndarray:
        # An image goes by its rarest label, and those with no label are a class.
        flags = np.column_stack([labels, ~labels.any(1)])
        weights = (flags / np.maximum(flags.sum(0), 1)).max(1)
        return weights / weights.sum()

    def divergence(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        from torch.nn.functional import logsigmoid

        yes = teacher_logits.sigmoid() * (logsigmoid(teacher_logits) - logsigmoid(logits))
        no = (-teacher_logits).sigmoid() * (logsigmoid(-teacher_logits) - logsigmoid(-logits))
        return (yes + no).mean(1)

    def tensor_losses(
        self,
        logits: Tensor,
        labels: Tensor,
        smoothing: float = 0.0,
        over: str = "all",
        class_weights: Tensor | None = None,
    ) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        smoothing = self._smoothing_over_all(smoothing, over, logits.shape[1])
        targets = labels.to(logits.dtype) * (1 - smoothing) + smoothing / 2
        each = binary_cross_entropy_with_logits(logits, targets, reduction="none", pos_weight=class_weights)
        return each.mean(1)

    def tensor_confidence(self, logits: Tensor) -> Tensor:
        return logits.abs().amin(1).sigmoid()

    def tensor_hits(self, logits: Tensor, labels: Tensor, k: int) -> Tensor:
        return logits.isfinite().all(1) & ((logits > 0) == labels).all(1)


SINGLE_LABEL, MULTI_LABEL = SingleLabel(), MultiLabel()
TASKS: dict[str, Task] = {task.name: task for task in (SINGLE_LABEL, MULTI_LABEL)}


def score_cuts(scores: np.ndarray, flags: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each distinct score, from the highest: the score, the images at or above it, their positives."""
    order = np.argsort(-scores, kind="stable")
    last = np.flatnonzero(np.append(scores[order][1:] != scores[order][:-1], True))
    return scores[order][last], last + 1, np.cumsum(flags[order])[last]


def _best_threshold(scores: np.ndarray, flags: np.ndarray) -> float:
    if min(flags.sum(), (~flags).sum()) < FEWEST_FOR_A_THRESHOLD or not np.isfinite(scores).all():
        return 0.5
    lowest, predicted, found = score_cuts(scores, flags)
    best = int((found / (predicted + found[-1])).argmax())
    # Midway to the next image, so that rounding moves neither across.
    logit = lowest[best : best + 2].mean() if best + 1 < len(lowest) else lowest[best] - 1
    return float(1 / (1 + np.exp(-np.clip(logit, -30, 30, dtype=np.float64))))


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # infinite logits give NaN, which callers look for
        shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
