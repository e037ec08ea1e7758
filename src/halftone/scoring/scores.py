"""From a test split's logits to its scores."""

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.formats.run_record import Calibration, ClassScores, LabelSets, Mistake, Scores, TestPredictions
from halftone.tasks.split_metrics import (
    ROWS_AT_A_TIME,
    answers,
    average_precision,
    class_counts,
    split_metrics,
)

CALIBRATION_BINS = 15
MISTAKES_KEPT = 16


def score(
    logits: np.ndarray,
    labels: np.ndarray,
    plain_logits: np.ndarray | None = None,
    thresholds: list[float] | None = None,
) -> Scores:
    """Score images × classes `logits`. Give `plain_logits` when they used test-time augmentation."""
    _check(logits, labels)
    labels, plain_top1 = labels if thresholds else labels.astype(np.int64), None
    if plain_logits is not None:
        _check(plain_logits, labels)
        plain_top1 = split_metrics(plain_logits, labels, thresholds)["top1"]
    metrics, predictions = split_metrics(logits, labels, thresholds), answers(logits, thresholds)
    outcomes = (LabelSets if thresholds else TestPredictions).pack(labels, predictions, logits.shape[1])
    per_class = _class_scores(labels, predictions, logits.shape[1])
    if thresholds:
        per_class.thresholds = [round(value, 4) for value in thresholds]
        per_class.average_precision = [
            round(average_precision(own, flags), 4) if flags.any() else None
            for own, flags in zip(logits.T, labels.T, strict=True)
        ]
        # Each label is a decision of its own. An image's mistake is as confident as its worst one.
        sureness = np.exp(-np.logaddexp(0, np.where(predictions, -logits, logits), dtype=np.float64))
        calibration = _calibration(sureness.ravel(), (predictions == labels).ravel())
        log_confidence = np.log(np.where(predictions == labels, 0, sureness).max(1).clip(1e-300))
    else:
        parts = np.split(logits, range(ROWS_AT_A_TIME, len(logits), ROWS_AT_A_TIME))
        log_confidence = np.concatenate(list(map(_log_confidence, parts)))
        calibration = _calibration(np.exp(log_confidence), outcomes.correct)
    return Scores.model_validate(
        {**metrics, "loss": round(metrics["loss"], 6), "images": len(labels), "plain_top1": plain_top1}
        | {"per_class": per_class, "calibration": calibration, "outcomes": outcomes}
        | {"mistakes": _confident_mistakes(outcomes, log_confidence)}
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


def _log_confidence(logits: np.ndarray) -> np.ndarray:
    return -np.log(np.exp(logits.astype(np.float64) - logits.max(1, keepdims=True)).sum(1))


def _ratios(tops: np.ndarray, bottoms: np.ndarray) -> list[float | None]:
    return [
        round(float(top / bottom), 4) if bottom else None for top, bottom in zip(tops, bottoms, strict=True)
    ]


def _class_scores(labels: np.ndarray, predictions: np.ndarray, class_count: int) -> ClassScores:
    images, predicted, found = class_counts(labels, predictions, class_count)
    return ClassScores(
        images=images.tolist(),
        precision=_ratios(found, predicted),
        recall=_ratios(found, images),
        f1=_ratios(2 * found, images + predicted),
    )


def _calibration(confidence: np.ndarray, correct: np.ndarray) -> Calibration:
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    images = np.bincount(bins, minlength=CALIBRATION_BINS)
    expected_hits = np.bincount(bins, confidence, CALIBRATION_BINS)
    actual_hits = np.bincount(bins, correct, CALIBRATION_BINS)
    return Calibration(
        error=round(float(np.abs(expected_hits - actual_hits).sum() / len(correct)), 6),
        images=images.tolist(),
        confidence=_ratios(expected_hits, images),
        accuracy=_ratios(actual_hits, images),
    )


def _confident_mistakes(outcomes: TestPredictions | LabelSets, log_confidence: np.ndarray) -> list[Mistake]:
    def numbers(target: np.ndarray) -> int | list[int]:
        return np.flatnonzero(target).tolist() if target.ndim else int(target)

    labels, predictions, wrong = outcomes.labels, outcomes.predictions, np.flatnonzero(~outcomes.correct)
    rows = wrong[np.argsort(-log_confidence[wrong], kind="stable")[:MISTAKES_KEPT]]
    return [
        Mistake(
            row=row,
            label=numbers(labels[row]),
            prediction=numbers(predictions[row]),
            confidence=round(float(np.exp(log_confidence[row])), 4),
        )
        for row in rows.tolist()
    ]
