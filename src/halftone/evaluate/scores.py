"""From a test split's logits to its scores, with how far its probabilities can be trusted."""

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.evaluate.run_record import (
    Calibration,
    ClassScores,
    Coverage,
    Mistake,
    Scores,
    pack_outcomes,
)
from halftone.metrics import ROWS_AT_A_TIME, average_precision, class_counts, measure
from halftone.task import Task

MISTAKES_KEPT = 16
CALIBRATION_BINS = 15
COVERAGE_STEPS = 20


def score(
    logits: np.ndarray,
    labels: np.ndarray,
    plain_logits: np.ndarray | None = None,
    thresholds: list[float] | None = None,
    temperature: float = 1.0,
    distances: np.ndarray | None = None,
    known_below: float | None = None,
) -> Scores:
    """Score `logits`, which are already divided by the temperature.

    Give `plain_logits` if they used test-time augmentation. `distances` are from the training images, and an
    image counts as known up to `known_below`.
    """
    _check(logits, labels)
    task, plain_top1 = Task.of_thresholds(thresholds), None
    labels = labels if task.multi_label else labels.astype(np.int64)
    if plain_logits is not None:
        _check(plain_logits, labels)
        plain_top1 = float(task.correct(task.decide(plain_logits, thresholds), labels).mean())
    metrics, predictions = measure(logits, labels, thresholds), task.decide(logits, thresholds)
    of_answer = of_mistake = _log_confidence(logits, predictions)
    if task.multi_label:  # an answer goes by its least sure label, and a mistake by its surest wrong one
        of_answer, of_mistake = of_answer.min(1), np.where(predictions == labels, -np.inf, of_mistake).max(1)
    return Scores(
        **metrics | {"loss": round(metrics["loss"], 6)},
        images=len(labels),
        plain_top1=plain_top1,
        per_class=_class_scores(logits, predictions, labels, thresholds),
        outcomes=pack_outcomes(labels, predictions, logits.shape[1]),
        mistakes=_confident_mistakes(predictions, labels, of_mistake),
        calibration=calibration(logits, predictions, labels),
        temperature=temperature,
        uncalibrated=None if temperature == 1 else calibration(logits * temperature, predictions, labels),
        coverage=coverage(task.correct(predictions, labels), of_answer, distances, known_below),
    )


def _check(logits: np.ndarray, labels: np.ndarray) -> None:
    if logits.ndim != 2 or labels.shape not in (logits.shape[:1], logits.shape):
        raise HalftoneError(f"cannot score logits of shape {logits.shape} against {labels.shape} labels")
    if len(labels) == 0:
        raise HalftoneError("the test split has no images to score")
    if labels.min() < 0 or labels.max() >= logits.shape[1]:
        raise HalftoneError(
            f"test labels span {labels.min()}-{labels.max()}, and the model has {logits.shape[1]} classes"
        )
    if broken := int((~np.isfinite(logits).all(1)).sum()):
        raise HalftoneError(
            f"the model's output is not finite for {broken} of {len(labels)} test images: "
            "train it with precision bf16 or fp32, or with a lower learning rate"
        )


def _ratios(tops: np.ndarray, bottoms: np.ndarray) -> list[float | None]:
    return [round(float(a / b), 4) if b else None for a, b in zip(tops, bottoms, strict=True)]


def _class_scores(
    logits: np.ndarray, predictions: np.ndarray, labels: np.ndarray, thresholds: list[float] | None
) -> ClassScores:
    images, predicted, found = class_counts(labels, predictions, logits.shape[1])
    result = ClassScores(
        images=images.tolist(),
        precision=_ratios(found, predicted),
        recall=_ratios(found, images),
        f1=_ratios(2 * found, images + predicted),
    )
    if thresholds:
        result.thresholds = [round(value, 4) for value in thresholds]
        result.average_precision = [
            round(average_precision(flags, scores), 4) if flags.any() else None
            for flags, scores in zip(labels.T, logits.T, strict=True)
        ]
    return result


def _confident_mistakes(
    predictions: np.ndarray, labels: np.ndarray, log_confidence: np.ndarray
) -> list[Mistake]:
    def numbers(target: np.ndarray) -> int | list[int]:
        return np.flatnonzero(target).tolist() if target.ndim else int(target)

    wrong = np.flatnonzero(~Task.of_labels(labels).correct(predictions, labels))
    return [
        Mistake(
            row=row,
            label=numbers(labels[row]),
            prediction=numbers(predictions[row]),
            confidence=round(float(np.exp(log_confidence[row])), 4),
        )
        for row in wrong[np.argsort(-log_confidence[wrong], kind="stable")[:MISTAKES_KEPT]].tolist()
    ]


def _log_confidence(logits: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """The log-probability of each decision: of an image's class, or of each of its labels' yes or no."""
    if predictions.ndim == 2:
        return -np.logaddexp(0, np.where(predictions, -logits, logits), dtype=np.float64)
    parts = np.split(logits, range(ROWS_AT_A_TIME, len(logits), ROWS_AT_A_TIME))
    return np.concatenate(
        [-np.log(np.exp(part.astype(np.float64) - part.max(1, keepdims=True)).sum(1)) for part in parts]
    )


def calibration(logits: np.ndarray, predictions: np.ndarray, labels: np.ndarray) -> Calibration:
    confidence, correct = (
        np.exp(_log_confidence(logits, predictions)).ravel(),
        (predictions == labels).ravel(),
    )
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    images, expected, actual = (
        np.bincount(bins, each, CALIBRATION_BINS) for each in (None, confidence, correct)
    )
    return Calibration(
        error=round(float(np.abs(expected - actual).sum() / len(correct)), 6),
        images=images.tolist(),
        confidence=_ratios(expected, images),
        accuracy=_ratios(actual, images),
    )


def coverage(
    correct: np.ndarray, confidence: np.ndarray, distances: np.ndarray | None, threshold: float | None
) -> Coverage:
    kept = np.unique(np.ceil(len(correct) * np.arange(1, COVERAGE_STEPS + 1) / COVERAGE_STEPS).astype(int))

    def curve(doubt: np.ndarray) -> list[float]:
        return (np.cumsum(correct[np.argsort(doubt, kind="stable")])[kept - 1] / kept).round(4).tolist()

    result = Coverage(shares=(kept / len(correct)).round(4).tolist(), by_confidence=curve(-confidence))
    if distances is not None and threshold is not None:
        known = distances <= threshold
        result.by_distance, result.known = curve(distances), round(float(known.mean()), 4)
        result.known_top1 = round(float(correct[known].mean()), 4) if known.any() else None
    return result
