"""From a test split's logits to its scores."""

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.evaluate.calibration import calibration, coverage, log_confidence, ratios
from halftone.evaluate.run_record import ClassScores, LabelSets, Mistake, Scores, TestPredictions
from halftone.split_metrics import answers, average_precision, class_counts, split_metrics

MISTAKES_KEPT = 16


def score(
    logits: np.ndarray,
    labels: np.ndarray,
    plain_logits: np.ndarray | None = None,
    thresholds: list[float] | None = None,
    temperature: float = 1.0,
    distances: np.ndarray | None = None,
    known_below: float | None = None,
) -> Scores:
    """Score calibrated `logits`. Give `plain_logits` when they used test-time augmentation."""
    _check(logits, labels)
    labels, plain_top1 = labels if thresholds else labels.astype(np.int64), None
    if plain_logits is not None:
        _check(plain_logits, labels)
        plain_top1 = float(
            (answers(plain_logits, thresholds) == labels).reshape(len(labels), -1).all(1).mean()
        )
    metrics, predictions = split_metrics(logits, labels, thresholds), answers(logits, thresholds)
    outcomes = (LabelSets if thresholds else TestPredictions).pack(labels, predictions, logits.shape[1])
    per_class = _class_scores(labels, predictions, logits.shape[1])
    if thresholds:
        per_class.thresholds = [round(value, 4) for value in thresholds]
        per_class.average_precision = [
            round(average_precision(own, flags), 4) if flags.any() else None
            for own, flags in zip(logits.T, labels.T, strict=True)
        ]
    sureness = log_confidence(logits, predictions)
    # With several labels, an answer goes by its least sure label, and a mistake by its surest wrong one.
    answered = sureness.min(1) if thresholds else sureness
    mistaken = np.where(predictions == labels, -np.inf, sureness).max(1) if thresholds else sureness
    return Scores.model_validate(
        {**metrics, "loss": round(metrics["loss"], 6), "images": len(labels), "plain_top1": plain_top1}
        | {"per_class": per_class, "outcomes": outcomes, "mistakes": _confident_mistakes(outcomes, mistaken)}
        | {"calibration": calibration(logits, predictions, labels), "temperature": temperature}
        | {
            "uncalibrated": None
            if temperature == 1
            else calibration(logits * temperature, predictions, labels)
        }
        | {"coverage": coverage(outcomes.correct, answered, distances, known_below)}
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


def _class_scores(labels: np.ndarray, predictions: np.ndarray, class_count: int) -> ClassScores:
    images, predicted, found = class_counts(labels, predictions, class_count)
    return ClassScores(
        images=images.tolist(),
        precision=ratios(found, predicted),
        recall=ratios(found, images),
        f1=ratios(2 * found, images + predicted),
    )


def _confident_mistakes(outcomes: TestPredictions | LabelSets, sureness: np.ndarray) -> list[Mistake]:
    def numbers(target: np.ndarray) -> int | list[int]:
        return np.flatnonzero(target).tolist() if target.ndim else int(target)

    labels, predictions, wrong = outcomes.labels, outcomes.predictions, np.flatnonzero(~outcomes.correct)
    rows = wrong[np.argsort(-sureness[wrong], kind="stable")[:MISTAKES_KEPT]]
    return [
        Mistake(
            row=row,
            label=numbers(labels[row]),
            prediction=numbers(predictions[row]),
            confidence=round(float(np.exp(sureness[row])), 4),
        )
        for row in rows.tolist()
    ]
