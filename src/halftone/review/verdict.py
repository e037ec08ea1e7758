"""From two sides' outcomes to a verdict for each variant."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from halftone.review.estimates import estimate_change, seeds_to_reach

ALPHA = 0.05

Verdict = Literal["better", "worse", "equivalent", "inconclusive"]


@dataclass(frozen=True)
class Change:
    """A change in top-1, as fractions."""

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

    @property
    def covers_seed_noise(self) -> bool:
        return self.seeds != (1, 1)

    def fails_gate(self, margin: float) -> bool:
        """One seed a side leaves seed noise unmeasured, so the margin must stand in for it."""
        return self.verdict == "worse" and (self.covers_seed_noise or self.high < -margin)


def judge(sides: Mapping[str, tuple[np.ndarray, np.ndarray]], margin: float) -> dict[str, Change]:
    """Judge each variant's (before, after) outcomes, with intervals that hold together at 95 %."""
    unchanged = {name for name, pair in sides.items() if _identical(*pair)}
    # Bonferroni. A variant that was not retrained can raise no false alarm, so it takes no share.
    alpha = ALPHA / max(len(sides) - len(unchanged), 1)
    return {
        name: Change(0.0, 0.0, 0.0, "equivalent", 1.0, 1 - alpha, (len(before), len(after)), identical=True)
        if name in unchanged
        else _judge_one(before, after, margin, alpha)
        for name, (before, after) in sides.items()
    }


def _identical(before: np.ndarray, after: np.ndarray) -> bool:
    return sorted(run.tobytes() for run in before) == sorted(run.tobytes() for run in after)


def _judge_one(before: np.ndarray, after: np.ndarray, margin: float, alpha: float) -> Change:
    estimate = estimate_change(before, after)
    low, high = estimate.interval(alpha)
    verdict = verdict_of(low, high, margin)
    seeds, seeds_needed = (len(before), len(after)), None
    if verdict == "inconclusive":
        # The interval must shrink until it clears zero, or fits inside the margin.
        room = max(abs(estimate.delta), margin - abs(estimate.delta))
        seeds_needed = seeds_to_reach(before, after, room, alpha)
    return Change(
        estimate.delta, low, high, verdict, estimate.p_value(), 1 - alpha, seeds, seeds_needed=seeds_needed
    )


def verdict_of(low: float, high: float, margin: float) -> Verdict:
    if -margin <= low and high <= margin:
        return "equivalent"
    if low > 0:
        return "better"
    return "worse" if high < 0 else "inconclusive"
