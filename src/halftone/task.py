"""Targets, loss and probabilities. An image's label is a class, or for multi-label data a row of flags."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from halftone.metrics import SUMMED_METRICS


@dataclass(frozen=True)
class Batch:
    images: Tensor
    labels: Tensor
    # The rows that count towards the loss.
    counted: slice
    # With mixup or CutMix: the second labels, and the first ones' weight.
    other_labels: Tensor | None = None
    weight: Tensor | None = None
    class_weights: Tensor | None = None


def probabilities(logits: Tensor, multi_label: bool = False) -> Tensor:
    return logits.sigmoid() if multi_label else logits.softmax(1)


def confidence(logits: Tensor, multi_label: bool) -> Tensor:
    """Of the likeliest class, or of the least certain label."""
    return logits.abs().amin(1).sigmoid() if multi_label else logits.softmax(1).amax(1)


def summed_loss(logits: Tensor, batch: Batch, smoothing: float = 0.0, over: str = "all") -> Tensor:
    logits = logits.float()
    losses = image_losses(logits, batch.labels, smoothing, over, batch.class_weights)
    if batch.other_labels is not None and batch.weight is not None:
        others = image_losses(logits, batch.other_labels, smoothing, over, batch.class_weights)
        losses = torch.lerp(others, losses, batch.weight)
    return losses[batch.counted].sum()


def image_losses(
    logits: Tensor,
    labels: Tensor,
    smoothing: float = 0.0,
    over: str = "all",
    class_weights: Tensor | None = None,
) -> Tensor:
    classes = logits.shape[1] if labels.dim() == 1 else 2
    # PyTorch spreads the smoothing over all classes, the true one included.
    smoothing *= classes / (classes - 1) if over == "others" else 1
    if labels.dim() == 2:
        targets = labels.to(logits.dtype) * (1 - smoothing) + smoothing / 2
        each = binary_cross_entropy_with_logits(logits, targets, reduction="none", pos_weight=class_weights)
        return each.mean(1)
    losses = cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
    return losses if class_weights is None else losses * class_weights.index_select(0, labels)


def hits(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """For each of ACCURACIES, the images that count. Ties go to the lower class, and NaN is wrong."""
    finite = logits.isfinite().all(1)
    if labels.dim() == 2:
        return dict.fromkeys(("top1", "top5"), finite & ((logits > 0) == labels).all(1))
    own = logits.gather(1, labels[:, None])
    earlier = torch.arange(logits.shape[1], device=logits.device) < labels[:, None]
    rank = ((logits > own) | ((logits == own) & earlier)).sum(1)
    return {"top1": finite & (rank < 1), "top5": finite & (rank < 5)}


def metric_sums(loss: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """One value for each of SUMMED_METRICS."""
    sums = {"loss": loss} | {name: hit.sum().float() for name, hit in hits(logits, labels).items()}
    return torch.stack([sums[name] for name in SUMMED_METRICS])
