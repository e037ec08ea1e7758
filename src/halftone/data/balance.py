"""Weights that give rare classes their share."""

import numpy as np


def class_weights(labels: np.ndarray, classes: int) -> np.ndarray:
    """For the loss: of each class's images, or for multi-label data of each label's positives."""
    if labels.ndim == 2:
        positives = labels.sum(0)
        return (np.maximum(len(labels) - positives, 1) / np.maximum(positives, 1)).astype(np.float32)
    counts = np.bincount(labels, minlength=classes)
    return (len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)


def image_shares(labels: np.ndarray) -> np.ndarray:
    """For sampling. An image with several labels goes by its rarest, and those with none are a class."""
    if labels.ndim == 2:
        flags = np.column_stack([labels, ~labels.any(1)])
        weights = (flags / np.maximum(flags.sum(0), 1)).max(1)
    else:
        weights = 1 / np.bincount(labels)[labels]
    return weights / weights.sum()


def from_each_class(targets: np.ndarray, count: int) -> np.ndarray:
    """Rows from each class, or each set of labels, in turn."""
    labels = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
    turn = np.empty(len(labels), np.int64)
    by_class = np.argsort(labels, kind="stable")
    turn[by_class] = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.lexsort((labels, turn))[:count]
