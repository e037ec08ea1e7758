"""Samples that give rare classes their share."""

import numpy as np


def from_each_class(targets: np.ndarray, count: int) -> np.ndarray:
    """Rows from each class, or each set of labels, in turn."""
    labels = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
    turn = np.empty(len(labels), np.int64)
    by_class = np.argsort(labels, kind="stable")
    turn[by_class] = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return np.lexsort((labels, turn))[:count]
