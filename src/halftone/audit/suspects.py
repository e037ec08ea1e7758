"""Ranks labels by how firmly a model that never saw the image disagrees with them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from halftone.features.linear import DECAYS, Head, Regression
from halftone.tasks.classification import image_losses, probabilities

FOLDS = 5


class Doubts(NamedTuple):
    # From -1 to 1. Above 0, the model prefers another answer to the label.
    scores: np.ndarray
    # In the form of the labels.
    suggested: np.ndarray


def doubt_labels(
    features: np.ndarray, labels: np.ndarray, classes: int, known: int, groups: np.ndarray
) -> Doubts:
    """Only the first `known` images are learnt from; the rest are the test split. A group shares a fold."""
    multi_label, regression = labels.ndim == 2, Regression(features[:known], classes)
    folds = _folds(labels[:known], groups[:known])
    used = np.unique(folds).tolist()
    shares, decays = np.zeros((len(labels), classes), np.float32), None
    for fold in used if len(used) > 1 else ():
        held_out, rest = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        heads = regression.path(labels[:known], decays or DECAYS, rest)
        decay, head = _best(zip(decays or DECAYS, heads, strict=True), features[held_out], labels[held_out])
        decays = (decay,)
        shares[held_out] = probabilities(torch.from_numpy(head.logits(features[held_out])), multi_label)
        tested = probabilities(torch.from_numpy(head.logits(features[known:])), multi_label)
        shares[known:] += tested.numpy() / len(used)
    if multi_label:
        return Doubts(2 * np.abs(shares - labels).max(1) - 1 if decays else shares[:, 0], shares > 0.5)
    given = shares[np.arange(len(labels)), labels]
    shares[np.arange(len(labels)), labels] = 0
    return Doubts(shares.max(1) - given, shares.argmax(1))


def _folds(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each class is dealt out in turn. A copy with the same wrong label would vouch for its original."""
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    kinds = np.unique(labels[firsts], axis=0, return_inverse=True)[1].ravel()
    folds = np.empty(len(firsts), np.int64)
    folds[np.argsort(kinds, kind="stable")] = np.arange(len(firsts)) % FOLDS
    return folds[members]


def _best(fits: Iterable[tuple[float, Head]], features: np.ndarray, labels: np.ndarray) -> tuple[float, Head]:
    """The last fit before the held-out loss rises."""
    lowest, kept = math.inf, None
    for decay, head in fits:
        loss = image_losses(torch.from_numpy(head.logits(features)), torch.from_numpy(labels)).mean().item()
        if kept and loss >= lowest:
            break
        lowest, kept = loss, (decay, head)
    assert kept is not None
    return kept
