"""How far a test-set accuracy may lie from the accuracy on all such images."""

from math import sqrt
from statistics import NormalDist

import numpy as np


def wilson_interval(accuracy: float, images: float, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's score interval, which stays honest near 0 and 1 and on small test sets."""
    weight = NormalDist().inv_cdf((1 + confidence) / 2) ** 2 / images
    centre = (accuracy + weight / 2) / (1 + weight)
    reach = sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4) / (1 + weight)
    # Rounding can leave an accuracy of 0 or 1 just outside.
    return max(0.0, min(accuracy, centre - reach)), min(1.0, max(accuracy, centre + reach))


def effective_images(correct: np.ndarray, groups: list[int] | None, confidence: float = 0.95) -> float:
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
    trust = (ndtri((1 + confidence) / 2) / stdtrit(max(fewest - 1, 1), (1 + confidence) / 2)) ** 2
    return max(fewest, float(measured * trust))
