"""From two revisions' contributions to a verdict for each variant."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from halftone.review.estimates import Estimate, Noise, estimate_change, image_noise, seeds_to_reach

ALPHA = 0.05
# The largest standard deviation between seeds that a real recipe showed, and that recipe hardly learnt.
MOST_SEED_NOISE = 0.08
# A run that keeps less than this share of the baseline's lead over guessing has learnt next to nothing.
LEAST_LEAD_KEPT = 0.25

Verdict = Literal["better", "worse", "equivalent", "inconclusive"]


class Evidence(NamedTuple):
    # Each revision's `Metric.contributions`, as seeds × images.
    before: np.ndarray
    after: np.ndarray
    groups: np.ndarray | None = None
    # See `class_trading`. None where the seed has no effect.
    trading: float | None = 0.0
    # Both revisions have the very same models.
    identical: bool = False
    # Less is better, and it has no upper bound.
    is_loss: bool = False
    # See `lead_over_guessing`.
    leads: tuple[np.ndarray, np.ndarray] | None = None
    # See `CrossValidation`.
    design_effect: float = 1.0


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
    # Seeds a revision that should settle an inconclusive verdict; None also where no number would.
    seeds_needed: int | None = None
    # With one seed each: the standard deviation between seeds that the interval allows for, and the one
    # that would explain the change.
    assumed_noise: float | None = None
    explaining_noise: float | None = None
    # How many of each revision's runs failed to learn.
    collapsed: tuple[int, int] = (0, 0)

    @property
    def covers_seed_noise(self) -> bool:
        """Whether seed noise was measured, and not only assumed."""
        return self.seeds != (1, 1)


def judge(variants: Mapping[str, Evidence], margin: float) -> dict[str, Change]:
    """All the intervals hold together at 95 %."""
    # Bonferroni. A variant that was not retrained can raise no false alarm, so it takes no share.
    alpha = ALPHA / max(sum(not each.identical for each in variants.values()), 1)
    return {name: _judge_one(each, margin, alpha) for name, each in variants.items()}


def _judge_one(evidence: Evidence, margin: float, alpha: float) -> Change:
    before, after, groups, trading, identical, is_loss, _, design_effect = evidence
    seeds = len(before), len(after)
    if identical:
        return Change(0.0, 0.0, 0.0, "equivalent", 1.0, 1 - alpha, seeds, identical=True)
    estimate = estimate_change(before, after, groups, trading, design_effect)
    low, high = estimate.interval(alpha)
    low, high = (low, high) if is_loss else (max(low, -1.0), min(high, 1.0))
    verdict = verdict_of(-high, -low, margin) if is_loss else verdict_of(low, high, margin)
    collapsed = _collapsed_runs(evidence, 0, alpha), _collapsed_runs(evidence, 1, alpha)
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


def lead_over_guessing(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """For each image, its part in balanced top-1 minus chance. For multi-label data, the mean over labels.

    `Metric.contributions` would not do: by those, the recall of a class with one image seems certain.
    """
    if labels.ndim == 2:
        varied = [
            pair for pair in zip(labels.T, predictions.T, strict=True) if 0 < pair[0].sum() < len(labels)
        ]
        leads = (lead_over_guessing(flags.astype(int), answers) for flags, answers in varied)
        return sum(leads, np.zeros(len(labels))) / max(1, len(varied))
    images = np.bincount(labels)
    return ((labels == predictions) * len(labels) / images[labels] - 1) / np.count_nonzero(images)


def _collapsed_runs(evidence: Evidence, revision: int, alpha: float) -> int:
    """How many runs of the first (0) or second (1) revision failed to learn.

    The interval on the mean cannot tell: it takes a collapsed run for seed noise, and widens until it holds
    zero. So each run is compared with the baseline's median run.
    """
    leads = evidence.leads
    # A loss has no scale on which a fall is far.
    scores = leads if evidence.is_loss else (evidence.before, evidence.after)
    if scores is None:
        return 0
    runs = len(scores[revision])

    def is_below(usual: np.ndarray, run: np.ndarray, seed_noise: float) -> bool:
        over_images, over_seeds = (
            image_noise(run - usual, evidence.groups),
            Noise(seed_noise * 2**0.5, math.inf),
        )
        return Estimate(float((run - usual).mean()), over_images, (over_seeds,)).interval(alpha / runs)[1] < 0

    def only_guesses(usual: np.ndarray, run: np.ndarray) -> bool:
        """With two classes, or one that is far the commonest, that need not be a long fall."""
        return usual.mean() > 0 and run.mean() < LEAST_LEAD_KEPT * usual.mean() and is_below(usual, run, 0)

    return sum(
        is_below(_median_run(scores[0]), scores[revision][run], MOST_SEED_NOISE)
        or bool(leads and only_guesses(_median_run(leads[0]), leads[revision][run]))
        for run in range(runs)
    )


def _median_run(runs: np.ndarray) -> np.ndarray:
    return runs[np.argsort(runs.mean(1))[len(runs) // 2]]
