"""Ranks labels by how firmly a model that never saw the image disagrees with them."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from halftone.features.linear import DECAYS, Head, Regression
from halftone.task import image_losses, probabilities

FOLDS = 5
# Folds enough for this many choose the regularisation. A few images may hold no wrong label to warn of.
IMAGES_TO_TUNE_ON = 800
# A head that has seen fewer images of a class doubts every one, so it is no judge of that class.
FEWEST_EXAMPLES = 3


class LabelIssues(NamedTuple):
    # From -1 to 1. Above 0, the model prefers another answer to the label.
    scores: np.ndarray
    # In the form of the labels.
    suggested: np.ndarray


def doubt_labels(
    features: np.ndarray, labels: np.ndarray, classes: int, known: int, groups: np.ndarray
) -> LabelIssues:
    """Only the first `known` images are learnt from; the rest are the test split. A group shares a fold."""
    multi_label, regression = labels.ndim == 2, Regression(features[:known], classes)
    folds = _folds(labels[:known], groups[:known])
    held_out = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    if len(held_out) < 2:
        return LabelIssues(np.zeros(len(labels)), labels)

    def fits(rows: np.ndarray, decays: tuple[float, ...]) -> Iterator[Head]:
        return regression.path(labels[:known], decays, np.setdiff1d(np.arange(known), rows))

    def shares_of(head: Head, rows: np.ndarray | slice) -> np.ndarray:
        return probabilities(torch.from_numpy(head.logits(features[rows])), multi_label).numpy()

    tuning = held_out[: math.ceil(IMAGES_TO_TUNE_ON / len(held_out[0]))]
    decay, heads = _best(zip(*(fits(rows, DECAYS) for rows in tuning), strict=True), tuning, features, labels)
    heads += [next(fits(rows, (decay,))) for rows in held_out[len(tuning) :]]
    shares = np.zeros((len(labels), classes), np.float32)
    flags = labels if multi_label else np.eye(classes, dtype=bool)[labels]
    examples, unjudged = flags[:known].sum(0), flags.copy()
    unjudged[known:] &= examples < FEWEST_EXAMPLES
    for head, rows in zip(heads, held_out, strict=True):
        unjudged[rows] &= examples - flags[rows].sum(0) < FEWEST_EXAMPLES
        shares[rows] = shares_of(head, rows)
        shares[known:] += shares_of(head, slice(known, None)) / len(heads)
    judged = (flags != unjudged).any(1) | ~flags.any(1)
    if multi_label:
        shares[unjudged] = 1
        return LabelIssues(judged * (2 * np.abs(shares - labels).max(1) - 1), shares > 0.5)
    given = shares[np.arange(len(labels)), labels]
    shares[np.arange(len(labels)), labels] = 0
    return LabelIssues(judged * (shares.max(1) - given), shares.argmax(1))


def _folds(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each class is dealt out in turn. A copy with the same wrong label would vouch for its original."""
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    kinds = np.unique(labels[firsts], axis=0, return_inverse=True)[1].ravel()
    folds = np.empty(len(firsts), np.int64)
    folds[np.argsort(kinds, kind="stable")] = np.arange(len(firsts)) % FOLDS
    return folds[members]


def _best(
    path: Iterable[tuple[Head, ...]], held_out: list[np.ndarray], features: np.ndarray, labels: np.ndarray
) -> tuple[float, list[Head]]:
    """The last decay before the held-out loss rises, and its head for each fold."""
    lowest, kept = math.inf, None
    for decay, heads in zip(DECAYS, path, strict=True):
        logits = np.concatenate(
            [head.logits(features[rows]) for head, rows in zip(heads, held_out, strict=True)]
        )
        loss = image_losses(
            torch.from_numpy(logits), torch.from_numpy(labels[np.concatenate(held_out)])
        ).mean()
        if kept and loss.item() >= lowest:
            break
        lowest, kept = loss.item(), (decay, list(heads))
    assert kept is not None
    return kept
