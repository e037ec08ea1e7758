"""One label an image, on the device: the loss, and the sums behind the metrics."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from halftone.loading.train_loader import Batch
from halftone.recipes.recipe import Loss
from halftone.tasks.metrics import SUMMED_METRICS, TOP_K


def summed_loss(logits: Tensor, batch: Batch, settings: Loss) -> Tensor:
    classes = logits.shape[1]
    # PyTorch spreads the smoothing over all classes, the true one included.
    smoothing = settings.smoothing * (classes / (classes - 1) if settings.smoothing_over == "others" else 1)
    logits = logits.float()
    losses = cross_entropy(logits, batch.labels, reduction="none", label_smoothing=smoothing)
    if batch.other_labels is not None and batch.weight is not None:
        others = cross_entropy(logits, batch.other_labels, reduction="none", label_smoothing=smoothing)
        losses = torch.lerp(others, losses, batch.weight)
    return losses[batch.counted].sum()


def metric_sums(loss: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """One value for each of SUMMED_METRICS. Ties go to the lower class, and NaN is wrong."""
    own = logits.gather(1, labels[:, None])
    earlier = torch.arange(logits.shape[1], device=logits.device) < labels[:, None]
    rank = ((logits > own) | ((logits == own) & earlier)).sum(1)
    finite = logits.isfinite().all(1)
    sums = {"loss": loss} | {name: ((rank < k) & finite).sum().float() for name, k in TOP_K.items()}
    return torch.stack([sums[name] for name in SUMMED_METRICS])
