"""Which classes a model takes for which, without ever building a classes × classes matrix."""

from typing import NamedTuple

import numpy as np

from halftone.evaluate.run_record import TestPredictions


class Confusion(NamedTuple):
    label: int
    prediction: int
    images: int


def confusions(outcomes: TestPredictions) -> list[Confusion]:
    """Every kind of mistake that was made, the commonest first."""
    wrong = ~outcomes.correct
    cells = outcomes.labels[wrong] * outcomes.class_count + outcomes.predictions[wrong]
    cells, counts = np.unique(cells, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return [
        Confusion(cell // outcomes.class_count, cell % outcomes.class_count, count)
        for cell, count in zip(cells[order].tolist(), counts[order].tolist(), strict=True)
    ]


def most_confused_classes(outcomes: TestPredictions, at_most: int) -> list[int]:
    """All classes in order if they fit; else those of the commonest mistakes, each beside its partner."""
    if outcomes.class_count <= at_most:
        return list(range(outcomes.class_count))
    involved = [index for label, prediction, _ in confusions(outcomes) for index in (label, prediction)]
    return list(dict.fromkeys([*involved, *range(at_most)]))[:at_most]


def confusion_matrix(outcomes: TestPredictions, classes: list[int]) -> np.ndarray:
    """Counts among `classes`: a row for each true class, a column for each predicted one."""
    position = np.full(outcomes.class_count, -1)
    position[classes] = np.arange(len(classes))
    rows, columns = position[outcomes.labels], position[outcomes.predictions]
    shown = (rows >= 0) & (columns >= 0)
    matrix = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(matrix, (rows[shown], columns[shown]), 1)
    return matrix
