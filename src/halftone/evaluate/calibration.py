"""How far a model's probabilities can be trusted, and what is gained by not answering."""

import numpy as np

from halftone.evaluate.run_record import Calibration, Coverage
from halftone.split_metrics import ROWS_AT_A_TIME

CALIBRATION_BINS = 15
COVERAGE_STEPS = 20


def ratios(tops: np.ndarray, bottoms: np.ndarray) -> list[float | None]:
    return [
        round(float(top / bottom), 4) if bottom else None for top, bottom in zip(tops, bottoms, strict=True)
    ]


def log_confidence(logits: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Of each decision: an image's class, or each of its labels for multi-label data."""
    if predictions.ndim == 2:
        return -np.logaddexp(0, np.where(predictions, -logits, logits), dtype=np.float64)
    parts = np.split(logits, range(ROWS_AT_A_TIME, len(logits), ROWS_AT_A_TIME))
    return np.concatenate(
        [-np.log(np.exp(part.astype(np.float64) - part.max(1, keepdims=True)).sum(1)) for part in parts]
    )


def calibration(logits: np.ndarray, predictions: np.ndarray, labels: np.ndarray) -> Calibration:
    confidence, correct = np.exp(log_confidence(logits, predictions)).ravel(), (predictions == labels).ravel()
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    images = np.bincount(bins, minlength=CALIBRATION_BINS)
    expected_hits = np.bincount(bins, confidence, CALIBRATION_BINS)
    actual_hits = np.bincount(bins, correct, CALIBRATION_BINS)
    return Calibration(
        error=round(float(np.abs(expected_hits - actual_hits).sum() / len(correct)), 6),
        images=images.tolist(),
        confidence=ratios(expected_hits, images),
        accuracy=ratios(actual_hits, images),
    )


def coverage(
    correct: np.ndarray, sureness: np.ndarray, distances: np.ndarray | None, threshold: float | None
) -> Coverage:
    kept = np.unique(np.ceil(len(correct) * np.arange(1, COVERAGE_STEPS + 1) / COVERAGE_STEPS).astype(int))

    def curve(doubt: np.ndarray) -> list[float]:
        return (np.cumsum(correct[np.argsort(doubt, kind="stable")])[kept - 1] / kept).round(4).tolist()

    result = Coverage(shares=(kept / len(correct)).round(4).tolist(), by_confidence=curve(-sureness))
    if distances is not None and threshold is not None:
        known = distances <= threshold
        result.by_distance, result.known = curve(distances), round(float(known.mean()), 4)
        result.known_top1 = round(float(correct[known].mean()), 4) if known.any() else None
    return result
