"""How far a test-set accuracy may lie from the accuracy on all such images."""

from math import sqrt
from statistics import NormalDist


def wilson_interval(accuracy: float, images: int, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's score interval, which stays honest near 0 and 1 and on small test sets."""
    weight = NormalDist().inv_cdf((1 + confidence) / 2) ** 2 / images
    centre = (accuracy + weight / 2) / (1 + weight)
    reach = sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4) / (1 + weight)
    # Rounding can leave an accuracy of 0 or 1 just outside.
    return max(0.0, min(accuracy, centre - reach)), min(1.0, max(accuracy, centre + reach))
