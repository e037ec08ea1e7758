"""Any metric as a mean over images, so that one method can judge them all.

An image's contribution is the metric plus its influence: how far the metric moves for more weight on it.
"""

import numpy as np

from halftone.evaluate.per_image import KEPT_METRICS, LEVELS, per_image
from halftone.evaluate.run_record import RunRecord
from halftone.split_metrics import class_counts

FROM_ANSWERS = ("top1", "balanced_top1", "macro_f1")


def can_give(record: RunRecord, metric: str) -> bool:
    return metric in FROM_ANSWERS or (metric in KEPT_METRICS and metric in record.test.per_image)


def answers_on(record: RunRecord, rows: np.ndarray, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Labels and predictions. Multi-label ones have a column for each of `classes`."""
    labels, predictions = record.test.outcomes.labels[rows], record.test.outcomes.predictions[rows]
    if labels.ndim == 1:
        return labels, predictions
    columns = [record.classes.index(name) for name in classes]
    return labels[:, columns], predictions[:, columns]


def contributions(record: RunRecord, metric: str, rows: np.ndarray, classes: list[str]) -> np.ndarray:
    """For these rows of the test split. Their mean is the metric on those images."""
    labels, predictions = answers_on(record, rows, classes)
    if metric == "top1":
        return (labels == predictions).reshape(len(rows), -1).all(1).astype(float)
    if metric == "balanced_top1":
        return balanced_top1(labels, predictions)
    if metric == "macro_f1":
        return macro_f1(labels, predictions, len(record.classes))
    values = per_image(record.test, metric)[rows]
    if metric == "map":
        return mean_average_precision(labels, values[:, [record.classes.index(name) for name in classes]])
    return values


def balanced_top1(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    correct, images = labels == predictions, np.bincount(labels)
    recall = np.bincount(labels, correct) / images.clip(1)
    return (recall.sum() + (correct - recall[labels]) * len(labels) / images[labels]) / np.count_nonzero(
        images
    )


def lead_over_guessing(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Balanced top-1 less that of any answers that ignore the image. With several labels, their mean.

    These are weighted outcomes and no influences, by which a class of one image would seem certain.
    """
    if labels.ndim == 2:
        varied = [own for own in zip(labels.T, predictions.T, strict=True) if 0 < own[0].sum() < len(labels)]
        leads = (lead_over_guessing(flags.astype(int), answers) for flags, answers in varied)
        return sum(leads, np.zeros(len(labels))) / max(1, len(varied))
    images = np.bincount(labels)
    return ((labels == predictions) * len(labels) / images[labels] - 1) / np.count_nonzero(images)


def macro_f1(labels: np.ndarray, predictions: np.ndarray, class_count: int) -> np.ndarray:
    images, predicted, found = class_counts(labels, predictions, class_count)
    weight = (images > 0) / (images + predicted).clip(1)
    f1 = 2 * found * weight
    if labels.ndim == 2:
        influence = (2 * (labels & predictions) - f1 * labels - f1 * predictions) @ weight
    else:
        influence = (2 * (labels == predictions) - f1[labels]) * weight[labels] - (f1 * weight)[predictions]
    return (f1.sum() + len(labels) * influence) / max(1, np.count_nonzero(images))


def mean_average_precision(labels: np.ndarray, levels: np.ndarray) -> np.ndarray:
    total, present = np.zeros(len(labels)), np.flatnonzero(labels.any(0))
    for flags, own in zip(labels.T[present], levels.T[present], strict=True):
        positives = np.bincount(own, flags, LEVELS + 1)
        reached, found = (np.cumsum(at[::-1])[::-1] for at in (np.bincount(own, None, LEVELS + 1), positives))
        precision, share = found / reached.clip(1), positives / reached.clip(1)
        average = positives @ precision / flags.sum()
        # A positive brings its own precision, and every image changes that of the positives below it.
        influence = (
            flags * (precision[own] - average + np.cumsum(share)[own]) - np.cumsum(share * precision)[own]
        )
        total += average + len(labels) * influence / flags.sum()
    return total / max(1, len(present))
