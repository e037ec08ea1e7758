"""Intervals and p-values for a change in top-1.

Each side is a seeds × images array that says which test images each run got right. Chance enters twice:
in which images the test set happens to hold, and in which seeds were trained.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, stdtrit

SMALLEST_P = 1e-15
MOST_SEEDS = 1000


class Estimate(Protocol):
    @property
    def delta(self) -> float: ...

    def interval(self, alpha: float) -> tuple[float, float]: ...

    def p_value(self) -> float: ...


def estimate_change(before: np.ndarray, after: np.ndarray) -> Estimate:
    if len(before) == len(after) == 1:
        return TwoModels.from_outcomes(before[0], after[0])
    return TwoRecipes.from_outcomes(before, after)


@dataclass(frozen=True)
class TwoModels:
    """One seed a side: McNemar's test, and Tango's score interval, which inverts it."""

    gained: int
    lost: int
    images: int

    @classmethod
    def from_outcomes(cls, before: np.ndarray, after: np.ndarray) -> Self:
        return cls(int((after & ~before).sum()), int((before & ~after).sum()), len(before))

    @property
    def delta(self) -> float:
        return (self.gained - self.lost) / self.images

    def interval(self, alpha: float) -> tuple[float, float]:
        limit = -float(ndtri(alpha / 2))

        def bound(side: int) -> float:
            if self.delta == side:
                return float(side)
            return float(
                brentq(lambda delta: self._score(delta) + side * limit, self.delta, side * (1 - 1e-12))
            )

        return bound(-1), bound(1)

    def p_value(self) -> float:
        return float(2 * ndtr(-abs(self._score(0))))

    def _score(self, delta: float) -> float:
        """How many standard errors the observed change lies above `delta`."""
        if delta == self.delta:
            return 0.0
        # The likeliest chance of losing an image, were the true change `delta`, is a quadratic's root.
        square = 2 * self.images
        linear = (2 * self.images - self.gained + self.lost) * delta - self.gained - self.lost
        constant = -self.lost * delta * (1 - delta)
        loss_chance = (math.sqrt(max(linear**2 - 4 * square * constant, 0)) - linear) / (2 * square)
        variance = (2 * loss_chance + delta * (1 - delta)) / self.images
        return (self.delta - delta) / math.sqrt(max(variance, 1e-300))


@dataclass(frozen=True)
class Noise:
    """A standard error, and the degrees of freedom with which it is known."""

    error: float
    freedom: float

    def reach(self, alpha: float) -> float:
        return -float(stdtrit(self.freedom, alpha / 2)) * self.error


@dataclass(frozen=True)
class TwoRecipes:
    """Several seeds: a t interval over seeds and a paired one over images, added in quadrature.

    One t interval on the summed variances would be narrower, but with two or three seeds it would call noise
    a change too often: seeds that agree by luck would borrow the images' many degrees of freedom.
    """

    delta: float
    images: Noise
    # The wider one counts: Student's is exact when nothing changed, Welch's allows one side to vary more.
    seeds: tuple[Noise, ...]

    @classmethod
    def from_outcomes(cls, before: np.ndarray, after: np.ndarray) -> Self:
        changes = after.mean(0) - before.mean(0)
        freedom = max(len(changes) - 1, 1)
        # On a handful of images all may move alike, which is no proof that others would.
        error = max(float(changes.std()) / math.sqrt(freedom), 1 / len(changes))
        return cls(float(changes.mean()), Noise(error, freedom), seed_noise(before.mean(1), after.mean(1)))

    def reach(self, alpha: float) -> float:
        return math.hypot(self.images.reach(alpha), max(noise.reach(alpha) for noise in self.seeds))

    def interval(self, alpha: float) -> tuple[float, float]:
        return max(self.delta - self.reach(alpha), -1.0), min(self.delta + self.reach(alpha), 1.0)

    def p_value(self) -> float:
        """The level at which the interval just touches zero."""
        if abs(self.delta) <= self.reach(1):
            return 1.0
        if abs(self.delta) >= self.reach(SMALLEST_P):
            return SMALLEST_P
        return math.exp(
            brentq(lambda log: self.reach(math.exp(log)) - abs(self.delta), math.log(SMALLEST_P), 0)
        )


def seed_noise(before: np.ndarray, after: np.ndarray) -> tuple[Noise, ...]:
    """Student's and, where both sides show a spread, Welch's noise, from each seed's accuracy."""
    counts = np.array([len(before), len(after)])
    squares = np.array([before.var(), after.var()]) * counts
    freedom = int(counts.sum()) - 2
    student = Noise(math.sqrt(squares.sum() / freedom * (1 / counts).sum()), freedom)
    if counts.min() == 1 or not squares.any():
        return (student,)
    variances = squares / (counts - 1) / counts
    welch_freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    # Only a side of two seeds can fall below 2, where the interval grows so wide that it hides a collapse.
    return student, Noise(math.sqrt(variances.sum()), max(float(welch_freedom), 2))


def seeds_to_reach(before: np.ndarray, after: np.ndarray, reach: float, alpha: float) -> int | None:
    """The seeds a side that bring the interval's half-width under `reach`, if the noise stays as seen."""
    images = before.shape[1]
    image_variance = float((after.mean(0) - before.mean(0)).var())
    if repeated := [side for side in (before, after) if len(side) > 1]:
        # How much one image's outcome, and one run's accuracy, vary between the seeds of one side.
        churn = fmean(side.var(0, ddof=1).mean() for side in repeated)
        spread = max(fmean(side.mean(1).var(ddof=1) for side in repeated), churn / images)
    else:
        # One seed a side shows neither. At best, all disagreement is independent luck.
        churn = image_variance / 2
        spread = churn / images
    # Where the recipes really differ on some images, no number of seeds averages that away.
    lasting = max(image_variance - churn / len(before) - churn / len(after), 0)

    def enough(seeds: int) -> bool:
        over_images = Noise(
            max(math.sqrt((lasting + 2 * churn / seeds) / images), 1 / images), max(images - 1, 1)
        )
        over_seeds = Noise(math.sqrt(2 * spread / seeds), 2 * seeds - 2)
        return TwoRecipes(0, over_images, (over_seeds,)).reach(alpha) < reach

    counts = range(min(len(before), len(after)) + 1, MOST_SEEDS + 1)
    place = bisect_left(counts, True, key=enough)
    return counts[place] if place < len(counts) else None
