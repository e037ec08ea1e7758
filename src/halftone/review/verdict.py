"""From two sides' contributions to a verdict for each variant."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from halftone.review.collapse import Sides, collapsed_runs
from halftone.review.estimates import estimate_change, seeds_to_reach

ALPHA = 0.05

Verdict = Literal["better", "worse", "equivalent", "inconclusive"]


class Evidence(NamedTuple):
    before: np.ndarray
    after: np.ndarray
    groups: np.ndarray | None = None
    # See `class_trading`. None where the seed has no effect.
    trading: float | None = 0.0
    # Both sides are the very same models.
    identical: bool = False
    # Less is better, and it has no upper bound.
    is_loss: bool = False
    # See `lead_over_guessing`.
    leads: Sides | None = None


@dataclass(frozen=True)
class Change:
    """A change in a metric, as fractions."""

    delta: float
    low: float
    high: float
    verdict: Verdict
    p_value: float  # before the correction for the number of variants
    confidence: float  # of this interval alone
    seeds: tuple[int, int]
    identical: bool = False
    # Seeds a side that should settle an inconclusive verdict; None also where no number would.
    seeds_needed: int | None = None
    # With one seed a side, standard deviations between seeds: the one allowed for, and one that explains it.
    assumed_noise: float | None = None
    explaining_noise: float | None = None
    # Runs of each side.
    collapsed: tuple[int, int] = (0, 0)

    @property
    def covers_seed_noise(self) -> bool:
        """By measuring it."""
        return self.seeds != (1, 1)


def judge(sides: Mapping[str, Evidence], margin: float) -> dict[str, Change]:
    """With intervals that hold together at 95 %."""
    # Bonferroni. A variant that was not retrained can raise no false alarm, so it takes no share.
    alpha = ALPHA / max(sum(not own.identical for own in sides.values()), 1)
    return {name: _judge_one(own, margin, alpha) for name, own in sides.items()}


def _judge_one(evidence: Evidence, margin: float, alpha: float) -> Change:
    before, after, groups, trading, identical, is_loss, leads = evidence
    seeds = len(before), len(after)
    if identical:
        return Change(0.0, 0.0, 0.0, "equivalent", 1.0, 1 - alpha, seeds, identical=True)
    estimate = estimate_change(before, after, groups, trading)
    low, high = estimate.interval(alpha)
    low, high = (low, high) if is_loss else (max(low, -1.0), min(high, 1.0))
    verdict = verdict_of(-high, -low, margin) if is_loss else verdict_of(low, high, margin)
    # A loss has no scale by which a fall is far.
    collapsed = collapsed_runs(leads if is_loss else (before, after), leads, groups, alpha)
    if collapsed[1] / seeds[1] > collapsed[0] / seeds[0]:
        verdict = "worse"
    seeds_needed = None
    if verdict == "inconclusive" and trading is not None:
        # The interval must shrink until it clears zero, or fits inside the margin.
        room = max(abs(estimate.delta), margin - abs(estimate.delta))
        seeds_needed = seeds_to_reach(before, after, groups, trading, room, alpha)
    assumes = trading is not None and seeds == (1, 1)
    return Change(
        *(estimate.delta, low, high, verdict, estimate.p_value(), 1 - alpha, seeds),
        seeds_needed=seeds_needed,
        collapsed=collapsed,
        assumed_noise=estimate.seeds[0].error / 2**0.5 if assumes else None,
        explaining_noise=estimate.explaining_noise(alpha) if assumes else None,
    )


def verdict_of(low: float, high: float, margin: float) -> Verdict:
    if -margin <= low and high <= margin:
        return "equivalent"
    if low > 0:
        return "better"
    return "worse" if high < 0 else "inconclusive"
