"""Metrics that need a whole split's logits, and the thresholds of multi-label answers."""

from typing import NamedTuple

import numpy as np

# With fewer images on either side, a fitted threshold is noise.
FEWEST_FOR_A_THRESHOLD = 5
# Bounds the float64 copies: ImageNet's logits would take 400 MB each.
ROWS_AT_A_TIME = 4096


class ClassCounts(NamedTuple):
    images: np.ndarray
    predicted: np.ndarray
    found: np.ndarray


def answers(logits: np.ndarray, thresholds: list[float] | None) -> np.ndarray:
    """In the form of labels. `thresholds` are probabilities, and None for single-label data."""
    if thresholds is None:
        return logits.argmax(1)
    return logits > np.log(thresholds) - np.log1p(-np.array(thresholds))


def shares_of(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    """Probabilities along the last axis, without torch."""
    logits = logits.astype(np.float64)
    total = np.logaddexp(0, logits) if multi_label else np.logaddexp.reduce(logits, -1, keepdims=True)
    return np.exp(logits - total)


def class_counts(labels: np.ndarray, predictions: np.ndarray, classes: int) -> ClassCounts:
    if labels.ndim == 2:
        return ClassCounts(labels.sum(0), predictions.sum(0), (labels & predictions).sum(0))
    parts = labels, predictions, labels[labels == predictions]
    return ClassCounts(*(np.bincount(part, minlength=classes) for part in parts))


def split_metrics(logits: np.ndarray, labels: np.ndarray, thresholds: list[float] | None) -> dict[str, float]:
    """The loss and every metric of the task. Means over classes leave out those with no image."""
    import torch

    from halftone.task import hits, image_losses

    scores, truth = torch.from_numpy(logits), torch.from_numpy(labels)
    parts = zip(scores.split(ROWS_AT_A_TIME), truth.split(ROWS_AT_A_TIME), strict=True)
    metrics = {
        "loss": sum(image_losses(part.double(), own).sum().item() for part, own in parts) / len(labels)
    }
    predictions = answers(logits, thresholds)
    images, predicted, found = class_counts(labels, predictions, logits.shape[1])
    present = np.flatnonzero(images)

    def macro(values: np.ndarray | list[float]) -> float:
        return float(np.sum(values)) / max(1, len(present))

    if labels.ndim == 2:
        metrics["map"] = macro([average_precision(logits[:, own], labels[:, own]) for own in present])
        metrics["top1"] = float((predictions == labels).all(1).mean())
    else:
        metrics |= {name: hit.sum().item() / len(labels) for name, hit in hits(scores, truth).items()}
        metrics["balanced_top1"] = macro(found[present] / images[present])
    return metrics | {"macro_f1": macro(2 * found[present] / (images + predicted)[present])}


def average_precision(scores: np.ndarray, flags: np.ndarray) -> float:
    _, predicted, found = _cuts(scores, flags)
    return float((np.diff(found, prepend=0) * found / predicted).sum() / found[-1])


def choose_thresholds(logits: np.ndarray, labels: np.ndarray) -> list[float] | None:
    """For each label, the probability that gives the best F1. None for single-label data."""
    if labels.ndim == 1:
        return None
    return [_threshold(scores, flags) for scores, flags in zip(logits.T, labels.T, strict=True)]


def _threshold(scores: np.ndarray, flags: np.ndarray) -> float:
    if min(flags.sum(), (~flags).sum()) < FEWEST_FOR_A_THRESHOLD or not np.isfinite(scores).all():
        return 0.5
    lowest, predicted, found = _cuts(scores, flags)
    best = int((found / (predicted + found[-1])).argmax())
    # Midway to the next image, so that rounding moves neither across.
    logit = lowest[best : best + 2].mean() if best + 1 < len(lowest) else lowest[best] - 1
    return float(1 / (1 + np.exp(-np.clip(logit, -30, 30, dtype=np.float64))))


def _cuts(scores: np.ndarray, flags: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each distinct score, falling: the score, the images at or above it, and their positives."""
    order = np.argsort(-scores, kind="stable")
    last = np.flatnonzero(np.append(scores[order][1:] != scores[order][:-1], True))
    return scores[order][last], last + 1, np.cumsum(flags[order])[last]
