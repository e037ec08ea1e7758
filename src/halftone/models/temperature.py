"""Temperature scaling (Guo et al., 2017): one divisor of the logits, which makes probabilities truthful."""

from bisect import bisect_left

import numpy as np

from halftone.task import Task

TEMPERATURES = np.geomspace(0.01, 100, 4001)
# The prior's standard deviation, of the temperature's logarithm.
PRIOR_SPREAD = 0.5


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """By maximum likelihood, with two safeguards that matter only for a small validation split.

    Half an error is assumed, or a split without any would give certainty. And a prior holds it near 1.
    """
    task, logits, smoothing = Task.of_labels(labels), logits.astype(np.float64), 0.5 / (labels.size + 1)

    def loss(index: int) -> float:
        losses = task.losses(logits / TEMPERATURES[index], labels, smoothing, "others")
        return labels.size * losses.mean() + (np.log(TEMPERATURES[index]) / PRIOR_SPREAD) ** 2 / 2

    lowest = bisect_left(range(len(TEMPERATURES) - 1), True, key=lambda index: loss(index + 1) >= loss(index))
    return float(f"{TEMPERATURES[lowest]:.4g}")


def scale_between(logits: np.ndarray, others: np.ndarray, multi_label: bool) -> float:
    """What to divide `logits` by to make them as confident as `others`, which are of the same images."""

    def margin(values: np.ndarray) -> float:
        return float(np.abs(values if multi_label else np.diff(np.sort(values)[:, -2:])).sum() / len(values))

    return (margin(logits) + 1e-9) / (margin(others) + 1e-9)


def to_logits(thresholds: list[float]) -> np.ndarray:
    return np.log(thresholds) - np.log1p(-np.array(thresholds))


def to_probabilities(logits: np.ndarray) -> list[float]:
    """Never quite 0 or 1, so that `to_logits` can undo it."""
    return (1 / (1 + np.exp(-logits.clip(-30, 30)))).tolist()
