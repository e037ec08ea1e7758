"""How far a score on some images may lie from the score on all such images."""

from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from halftone.metrics import METRICS, headline
from halftone.task import Task


class Interval(NamedTuple):
    """A score with its 95 % interval."""

    value: float
    low: float
    high: float

    @property
    def span(self) -> str:
        return f"{100 * self.low:.1f} to {100 * self.high:.1f}"


def headline_interval(
    logits: np.ndarray,
    labels: np.ndarray,
    thresholds: list[float] | None = None,
    groups: np.ndarray | None = None,
) -> Interval:
    """Top-1 or, for multi-label data, mAP. Images that share a number in `groups` are not independent."""
    task = Task.of_labels(labels)
    metric = METRICS[headline(task)]
    answers = metric.answers(labels, logits, task.decide(logits, thresholds))
    return mean_interval(metric.contributions(labels, answers), groups)


def mean_interval(
    contributions: np.ndarray,
    groups: np.ndarray | None = None,
    error: float = 0.0,
    design_effect: float = 1.0,
) -> Interval:
    """Of any metric, from `Metric.contributions`.

    It is Wilson's interval on as many right-or-wrong answers as would have the same variance. That variance
    is multiplied by `design_effect`, and `error` is a further standard error to allow for.
    """
    value = float(contributions.mean().clip(0, 1))
    related = groups is not None and len(np.unique(groups)) < len(groups)
    images = effective_images(contributions, groups if related else None)
    if 0 < value < 1:
        spread = max(1.0, contributions.var() / (value * (1 - value)))
        images = 1 / (max(1 / images, spread / len(contributions)) + error**2 / (value * (1 - value)))
    return Interval(value, *wilson_interval(value, images / design_effect))


def wilson_interval(accuracy: float, images: float) -> tuple[float, float]:
    """Wilson's score interval, which stays honest near 0 and 1 and on small test sets."""
    weight = NormalDist().inv_cdf(0.975) ** 2 / images
    centre = (accuracy + weight / 2) / (1 + weight)
    reach = sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4) / (1 + weight)
    # Rounding can leave an accuracy of 0 or 1 just outside.
    return max(0.0, min(accuracy, centre - reach)), min(1.0, max(accuracy, centre + reach))


def effective_images(correct: np.ndarray, groups: list[int] | np.ndarray | None) -> float:
    """How many independent images would say as much, after Korn and Graubard (1998).

    It lies between the number of images and what would hold if each group were right or wrong as one.
    """
    if groups is None:
        return len(correct)
    from scipy.special import ndtri, stdtrit  # slow to import, and most data has no groups

    numbers = np.unique(groups, return_inverse=True)[1]
    shares, accuracy = np.bincount(numbers) / len(correct), correct.mean()
    fewest = float(1 / (shares**2).sum())
    if len(shares) == 1 or accuracy in (0, 1):
        return fewest
    variance = ((np.bincount(numbers, correct - accuracy) / len(correct)) ** 2 / (1 - shares)).sum()
    measured = min(accuracy * (1 - accuracy) / max(variance, 1e-300), len(correct))
    # With few groups the variance is itself uncertain, so widen the interval as Student's t does.
    trust = (ndtri(0.975) / stdtrit(max(fewest - 1, 1), 0.975)) ** 2
    return max(fewest, float(measured * trust))
