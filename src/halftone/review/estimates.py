"""Intervals and p-values for a change in a metric.

Each revision is a seeds × images array of `Metric.contributions`; for top-1, whether each run got each image
right. Chance enters twice: in which images the test set happens to hold, and in which seeds were trained.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtrit

SMALLEST_P = 1e-15
MOST_SEEDS = 1000
# The standard deviation of the difference between two seeds, for each share of answers that they trade.
# It was set and checked on real runs.
NOISE_PER_TRADED_ANSWER = 0.2
# The most that is assumed of one run, or a model that always gives one class would pass for an unlucky seed.
MOST_ASSUMED_NOISE = 0.05


@dataclass(frozen=True)
class TwoModels:
    """Chance in the choice of images, for two models that get each right or wrong: Tango's score interval."""

    gained: float
    lost: float
    images: float

    @classmethod
    def from_outcomes(cls, before: np.ndarray, after: np.ndarray, design_effect: float = 1.0) -> Self:
        counts = (after > before).sum(), (after < before).sum(), len(before)
        return cls(*(int(count) / design_effect for count in counts))

    @property
    def delta(self) -> float:
        return (self.gained - self.lost) / self.images

    def interval(self, alpha: float) -> tuple[float, float]:
        limit = -float(ndtri(alpha / 2))

        def bound(sign: int) -> float:
            if self.delta == sign:
                return float(sign)
            return float(
                brentq(lambda delta: self._score(delta) + sign * limit, self.delta, sign * (1 - 1e-12))
            )

        return bound(-1), bound(1)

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
class Estimate:
    """An interval over images and one over seeds, added in quadrature.

    One t interval on the summed variances would be narrower, but with two or three seeds it would call noise
    a change too often: seeds that agree by luck would borrow the images' many degrees of freedom.
    """

    delta: float
    images: Noise | TwoModels
    # The wider one counts: Student's is exact when nothing changed, Welch's lets one revision vary more.
    seeds: tuple[Noise, ...]

    def interval(self, alpha: float) -> tuple[float, float]:
        over_seeds = max((noise.reach(alpha) for noise in self.seeds), default=0)
        below, above = (math.hypot(reach, over_seeds) for reach in self.over_images(alpha))
        return self.delta - below, self.delta + above

    def over_images(self, alpha: float) -> tuple[float, float]:
        """How far the interval over images reaches below and above the change."""
        if isinstance(self.images, Noise):
            return self.images.reach(alpha), self.images.reach(alpha)
        low, high = self.images.interval(alpha)
        return self.delta - low, high - self.delta

    def p_value(self) -> float:
        """The level at which the interval just touches zero."""

        def clearance(log_alpha: float) -> float:
            low, high = self.interval(math.exp(log_alpha))
            return low if self.delta > 0 else -high

        if clearance(0) <= 1e-12:
            return 1.0
        if clearance(math.log(SMALLEST_P)) >= 0:
            return SMALLEST_P
        return math.exp(brentq(clearance, math.log(SMALLEST_P), 0))

    def explaining_noise(self, alpha: float) -> float:
        """The standard deviation between seeds at which one run each would leave the change in doubt."""
        towards_zero = self.over_images(alpha)[self.delta < 0]
        return math.sqrt(max(self.delta**2 - towards_zero**2, 0) / 2) / -float(ndtri(alpha / 2))


def estimate_change(
    before: np.ndarray,
    after: np.ndarray,
    groups: np.ndarray | None = None,
    trading: float | None = 0.0,
    design_effect: float = 1.0,
) -> Estimate:
    """The images of one group count as one draw. `trading` is None where seeds have no effect.

    The variance over images is multiplied by `design_effect`.
    """
    changes = after.mean(0) - before.mean(0)
    noise = image_noise(changes, groups)
    images: Noise | TwoModels = Noise(noise.error * design_effect**0.5, noise.freedom)
    if len(before) > 1 or len(after) > 1:
        return Estimate(float(changes.mean()), images, seed_noise(before.mean(1), after.mean(1)))
    if groups is None and np.isin([before, after], (0, 1)).all():
        images = TwoModels.from_outcomes(before[0], after[0], design_effect)
    return Estimate(
        float(changes.mean()), images, () if trading is None else (assumed_seed_noise(changes, trading),)
    )


def image_noise(changes: np.ndarray, groups: np.ndarray | None = None) -> Noise:
    """A paired t interval over groups, with Bell and McCaffrey's correction for few or uneven ones."""
    numbers = np.arange(len(changes)) if groups is None else np.unique(groups, return_inverse=True)[1]
    shares = np.bincount(numbers) / len(changes)
    if len(shares) == 1:
        return Noise(1.0, 1)
    sums = np.bincount(numbers, changes - changes.mean()) / len(changes)
    # Their degrees of freedom are tr(M)² / tr(M²). For a mean, M has the shares on its diagonal, and the
    # squares of its other entries are products of two of these.
    weights = shares**2 / (1 - shares)
    freedom = 1 / float((shares**2).sum() + weights.sum() ** 2 - (weights**2).sum())
    # On a handful of images all may move alike, which is no proof that others would.
    return Noise(max(math.sqrt((sums**2 / (1 - shares)).sum()), 1 / len(changes)), freedom)


def class_trading(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> float:
    """How much more unevenly the classes gained and lost than luck explains, in units of luck's variance.

    An unsettled model trades whole classes from seed to seed. With many classes, the trades mostly cancel.
    """
    changes = after.astype(float) - before
    moved, net = np.bincount(labels, np.abs(changes)), np.bincount(labels, changes)
    moved, net = moved[moved > 0], net[moved > 0]
    if len(moved) < 2:
        return 0.0
    dispersion = ((net - moved * net.sum() / moved.sum()) ** 2 / moved).sum() / (len(moved) - 1)
    return float(max(dispersion - 1, 0) * 2 / len(moved))


def assumed_seed_noise(changes: np.ndarray, trading: float) -> Noise:
    """One run each cannot measure it. But the more answers two runs trade, the more their scores differ."""
    traded = np.abs(changes).mean() - abs(changes.mean())
    error = max(NOISE_PER_TRADED_ANSWER * traded, math.sqrt(trading * (changes**2).mean() / len(changes)))
    return Noise(min(error, MOST_ASSUMED_NOISE * 2**0.5), math.inf)


def seed_noise(before: np.ndarray, after: np.ndarray) -> tuple[Noise, ...]:
    """Student's and, where both revisions show a spread, Welch's noise, from each seed's accuracy."""
    counts = np.array([len(before), len(after)])
    squares = np.array([before.var(), after.var()]) * counts
    freedom = int(counts.sum()) - 2
    student = Noise(math.sqrt(squares.sum() / freedom * (1 / counts).sum()), freedom)
    if counts.min() == 1 or not squares.any():
        return (student,)
    variances = squares / (counts - 1) / counts
    welch_freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    # Only a revision with two seeds can fall below 2, where the interval grows too wide to say anything.
    return student, Noise(math.sqrt(variances.sum()), max(float(welch_freedom), 2))


def seeds_to_reach(
    before: np.ndarray,
    after: np.ndarray,
    groups: np.ndarray | None,
    trading: float,
    reach: float,
    alpha: float,
) -> int | None:
    """The seeds a revision that bring the interval's half-width under `reach`, if the noise stays as seen."""
    images = before.shape[1]
    changes = after.mean(0) - before.mean(0)
    over_groups = image_noise(changes, groups)
    image_variance = over_groups.error**2 * images
    if repeated := [runs for runs in (before, after) if len(runs) > 1]:
        # How much one image's outcome, and one run's accuracy, vary between the seeds of one revision.
        luck = fmean(runs.var(0, ddof=1).mean() for runs in repeated)
        spread = max(fmean(runs.mean(1).var(ddof=1) for runs in repeated), luck / images)
    else:
        # One seed each shows neither. At best, all disagreement is independent luck.
        luck = float(changes.var()) / 2
        spread = max(assumed_seed_noise(changes, trading).error ** 2 / 2, luck / images)
    # Where the recipes really differ on some images, no number of seeds averages that away.
    lasting = max(image_variance - luck / len(before) - luck / len(after), 0)

    def enough(seeds: int) -> bool:
        over_images = Noise(
            max(math.sqrt((lasting + 2 * luck / seeds) / images), 1 / images), over_groups.freedom
        )
        over_seeds = Noise(math.sqrt(2 * spread / seeds), 2 * seeds - 2)
        return Estimate(0, over_images, (over_seeds,)).interval(alpha)[1] < reach

    counts = range(min(len(before), len(after)) + 1, MOST_SEEDS + 1)
    place = bisect_left(counts, True, key=enough)
    return counts[place] if place < len(counts) else None
