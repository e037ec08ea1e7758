"""One label an image: its targets, loss, metrics and probabilities."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from halftone.tasks.metrics import SUMMED_METRICS


@dataclass(frozen=True)
class Batch:
    images: Tensor
    labels: Tensor
    # The rows that count towards the loss.
    counted: slice
    # With mixup or CutMix: the second labels, and the first ones' weight.
    other_labels: Tensor | None = None
    weight: Tensor | None = None


def probabilities(logits: Tensor) -> Tensor:
    return logits.softmax(1)


def summed_loss(logits: Tensor, batch: Batch, smoothing: float = 0.0, over: str = "all") -> Tensor:
    classes = logits.shape[1]
    # PyTorch spreads the smoothing over all classes, the true one included.
    smoothing *= classes / (classes - 1) if over == "others" else 1
    logits = logits.float()
    losses = cross_entropy(logits, batch.labels, reduction="none", label_smoothing=smoothing)
    if batch.other_labels is not None and batch.weight is not None:
        others = cross_entropy(logits, batch.other_labels, reduction="none", label_smoothing=smoothing)
        losses = torch.lerp(others, losses, batch.weight)
    return losses[batch.counted].sum()


def hits(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """For each of ACCURACIES, the images that count. Ties go to the lower class, and NaN is wrong."""
    own = logits.gather(1, labels[:, None])
    earlier = torch.arange(logits.shape[1], device=logits.device) < labels[:, None]
    rank = ((logits > own) | ((logits == own) & earlier)).sum(1)
    finite = logits.isfinite().all(1)
    return {"top1": finite & (rank < 1), "top5": finite & (rank < 5)}


def metric_sums(loss: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """One value for each of SUMMED_METRICS."""
    sums = {"loss": loss} | {name: hit.sum().float() for name, hit in hits(logits, labels).items()}
    return torch.stack([sums[name] for name in SUMMED_METRICS])
