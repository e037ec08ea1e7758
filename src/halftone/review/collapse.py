"""Runs that failed to learn.

An interval on the mean cannot find them: a collapsed run is itself taken for seed noise, and widens the
interval until it holds zero. So each run is also set against the baseline's middle one.
"""

import math

import numpy as np

from halftone.review.estimates import Estimate, Noise, image_noise

# Of one run: the most that a real recipe showed, and that one hardly learnt. docs/review.md has the runs.
MOST_SEED_NOISE = 0.08
# A run that keeps less than this share of the baseline's lead over guessing has learnt next to nothing.
LEAST_LEAD_KEPT = 0.25

# The first side's and the second's contributions, each as seeds × images.
Sides = tuple[np.ndarray, np.ndarray]


def collapsed_runs(
    scores: Sides | None, leads: Sides | None, groups: np.ndarray | None, alpha: float
) -> tuple[int, int]:
    """How many each side has. `scores` are from 0 to 1, and `leads` are from `lead_over_guessing`."""

    def count(side: int) -> int:
        runs = len((scores or leads or ([], []))[side])
        return sum(
            bool(scores and _fell_far(_middle(scores[0]), scores[side][run], groups, alpha / runs))
            or bool(leads and _only_guesses(_middle(leads[0]), leads[side][run], groups, alpha / runs))
            for run in range(runs)
        )

    return count(0), count(1)


def _middle(runs: np.ndarray) -> np.ndarray:
    return runs[np.argsort(runs.mean(1))[len(runs) // 2]]


def _fell_far(usual: np.ndarray, run: np.ndarray, groups: np.ndarray | None, alpha: float) -> bool:
    return _is_below(usual, run, groups, alpha, MOST_SEED_NOISE)


def _only_guesses(usual: np.ndarray, run: np.ndarray, groups: np.ndarray | None, alpha: float) -> bool:
    """With two classes, or one that is far the commonest, that need not be a long fall."""
    lead = float(usual.mean())
    return lead > 0 and run.mean() < LEAST_LEAD_KEPT * lead and _is_below(usual, run, groups, alpha, 0)


def _is_below(
    usual: np.ndarray, run: np.ndarray, groups: np.ndarray | None, alpha: float, seed_noise: float
) -> bool:
    changes, over_seeds = run - usual, Noise(seed_noise * 2**0.5, math.inf)
    return Estimate(float(changes.mean()), image_noise(changes, groups), (over_seeds,)).interval(alpha)[1] < 0
