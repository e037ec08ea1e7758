"""Ranks labels by how firmly a head that never saw the image disagrees with them."""

import math
from typing import NamedTuple

import numpy as np

from halftone.core.progress import track
from halftone.features.linear import DECAYS, Head, Regression
from halftone.task import Task

FOLDS = 5
# The decay is chosen on enough folds to hold this many images. Fewer may hold no wrong label at all.
IMAGES_TO_TUNE_ON = 800
# A head that has seen fewer images of a class doubts every one, so it does not judge that class.
FEWEST_EXAMPLES = 3


class LabelIssues(NamedTuple):
    # From -1 to 1. Above 0, the head prefers another answer to the label.
    scores: np.ndarray
    # The head's best other answer, shaped like the labels.
    suggested: np.ndarray

    def ranked(self) -> list[int]:
        """The rows of the suspect labels, the most suspect first."""
        return np.argsort(-self.scores, kind="stable")[: (self.scores > 0).sum()].tolist()


def find_label_issues(
    features: np.ndarray, labels: np.ndarray, classes: int, known: int, groups: np.ndarray
) -> LabelIssues:
    """Cross-validates on the first `known` images. The rest, the test split, get the mean of those heads."""
    task, folds = Task.of_labels(labels), _folds(labels[:known], groups[:known])
    if len(folds) < 2:
        return LabelIssues(np.zeros(len(labels)), labels)
    flags = task.flags(labels, classes)
    probabilities, examples = np.zeros(flags.shape, np.float32), flags[:known].sum(0)
    too_rare = flags.copy()
    too_rare[known:] &= examples < FEWEST_EXAMPLES
    for head, rows in zip(_heads(features[:known], labels[:known], classes, folds), folds, strict=True):
        too_rare[rows] &= examples - flags[rows].sum(0) < FEWEST_EXAMPLES
        probabilities[rows] = task.probabilities(head.logits(features[rows]))
        probabilities[known:] += task.probabilities(head.logits(features[known:])) / len(folds)
    judged = (flags != too_rare).any(1) | ~flags.any(1)
    if task.multi_label:
        probabilities[too_rare] = 1
        return LabelIssues(judged * (2 * np.abs(probabilities - flags).max(1) - 1), probabilities > 0.5)
    others = np.where(flags, 0, probabilities)
    return LabelIssues(judged * (others.max(1) - probabilities[flags]), others.argmax(1))


def _folds(labels: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """Each fold's rows, stratified. A group stays whole, or copies would vouch for each other's label."""
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    kinds = np.unique(labels[firsts], axis=0, return_inverse=True)[1].ravel()
    fold_of = np.empty(len(firsts), np.int64)
    fold_of[np.argsort(kinds, kind="stable")] = np.arange(len(firsts)) % FOLDS
    return [np.flatnonzero(fold_of[group_of] == fold) for fold in np.unique(fold_of)]


def _heads(features: np.ndarray, labels: np.ndarray, classes: int, folds: list[np.ndarray]) -> list[Head]:
    """For each fold a head fitted on the others, at the last decay before the held-out loss rises."""
    regression, task = Regression(features, classes), Task.of_labels(labels)
    others = [np.setdiff1d(np.arange(len(labels)), rows) for rows in folds]
    tuning = folds[: math.ceil(IMAGES_TO_TUNE_ON / len(folds[0]))]
    paths = [regression.path(labels, DECAYS, rows) for rows in others[: len(tuning)]]
    lowest, best_decay, best = math.inf, DECAYS[0], list[Head]()
    for decay in track(DECAYS, "Tuning the check of labels"):
        heads = [next(path) for path in paths]
        logits = [head.logits(features[rows]) for head, rows in zip(heads, tuning, strict=True)]
        loss = task.losses(np.concatenate(logits), labels[np.concatenate(tuning)]).mean()
        if loss >= lowest:
            break
        lowest, best_decay, best = loss, decay, heads
    rest = track(others[len(tuning) :], "Checking labels")
    return best + [regression.fit(labels, best_decay, rows) for rows in rest]
