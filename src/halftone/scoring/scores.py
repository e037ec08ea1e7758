"""From a test split's logits to its scores."""

from typing import NamedTuple

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.formats.run_record import Calibration, ClassScores, Mistake, Scores, TestPredictions

CALIBRATION_BINS = 15
MISTAKES_KEPT = 16
# Bounds the float64 copies: ImageNet's logits would take 400 MB each.
ROWS_AT_A_TIME = 4096


class _PerImage(NamedTuple):
    loss: np.ndarray
    log_confidence: np.ndarray


def score(logits: np.ndarray, labels: np.ndarray, plain_logits: np.ndarray | None = None) -> Scores:
    """Score images × classes `logits`. Give `plain_logits` when they used test-time augmentation."""
    import torch

    from halftone.tasks.classification import hits

    _check(logits, labels)
    labels = labels.astype(np.int64)
    plain_top1 = None
    if plain_logits is not None:
        _check(plain_logits, labels)
        plain_top1 = float(np.mean(plain_logits.argmax(1) == labels))

    parts = [
        _per_image(logits[start : start + ROWS_AT_A_TIME], labels[start : start + ROWS_AT_A_TIME])
        for start in range(0, len(labels), ROWS_AT_A_TIME)
    ]
    loss, log_confidence = map(np.concatenate, zip(*parts, strict=True))
    predictions = logits.argmax(1)
    correct = predictions == labels
    counted = hits(torch.from_numpy(logits), torch.from_numpy(labels))
    return Scores(
        images=len(labels),
        loss=round(float(loss.mean()), 6),
        **{name: hit.sum().item() / len(labels) for name, hit in counted.items()},
        plain_top1=plain_top1,
        per_class=_class_scores(labels, predictions, logits.shape[1]),
        calibration=_calibration(np.exp(log_confidence), correct),
        mistakes=_confident_mistakes(labels, predictions, log_confidence),
        outcomes=TestPredictions.pack(labels, predictions, logits.shape[1]),
    )


def _check(logits: np.ndarray, labels: np.ndarray) -> None:
    if logits.ndim != 2 or labels.shape != logits.shape[:1]:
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


def _per_image(logits: np.ndarray, labels: np.ndarray) -> _PerImage:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    log_total = np.log(np.exp(shifted).sum(1))
    true = np.take_along_axis(shifted, labels[:, None], 1)
    return _PerImage(log_total - true[:, 0], -log_total)


def _ratios(tops: np.ndarray, bottoms: np.ndarray) -> list[float | None]:
    return [
        round(float(top / bottom), 4) if bottom else None for top, bottom in zip(tops, bottoms, strict=True)
    ]


def _class_scores(labels: np.ndarray, predictions: np.ndarray, class_count: int) -> ClassScores:
    images = np.bincount(labels, minlength=class_count)
    predicted = np.bincount(predictions, minlength=class_count)
    found = np.bincount(labels[labels == predictions], minlength=class_count)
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


def _confident_mistakes(
    labels: np.ndarray, predictions: np.ndarray, log_confidence: np.ndarray
) -> list[Mistake]:
    wrong = np.flatnonzero(labels != predictions)
    rows = wrong[np.argsort(-log_confidence[wrong], kind="stable")[:MISTAKES_KEPT]]
    return [
        Mistake(
            row=row,
            label=int(labels[row]),
            prediction=int(predictions[row]),
            confidence=round(float(np.exp(log_confidence[row])), 4),
        )
        for row in rows.tolist()
    ]
