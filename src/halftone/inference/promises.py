"""The confidence above which a promised share of answers is right.

A threshold read off a curve misses its goal half the time. Here each threshold must pass an exact binomial
test on held-out answers. Thresholds are tried from strict to loose and the first failure ends the search, so
the whole search errs no more often than one test (fixed-sequence testing; Angelopoulos et al., 2021).
"""

import math

import numpy as np
from pydantic import BaseModel
from scipy.special import bdtr, bdtrik, pdtr

from halftone.core.errors import HalftoneError
from halftone.models.held_out import HeldOutAnswers

# The chance that a promise is made and does not hold.
RISK = 0.1
THRESHOLDS_TRIED = 100
# For the estimate of labels needed: the chance of then passing, and the least coverage worth having.
WANTED_POWER, LEAST_COVERAGE = 0.8, 0.2
MOST_GROWTH = 100


class Promise(BaseModel, frozen=True):
    precision: float
    # Answers with at least this confidence are accepted.
    threshold: float
    # Of the held-out photos: how many there are, how many are accepted, and how many of those are wrong.
    photos: int
    accepted: int
    wrong: int
    # An unknown image is never accepted.
    known_only: bool = False

    @property
    def coverage(self) -> float:
        return self.accepted / self.photos

    def __str__(self) -> str:
        return (
            f"At least {percent(self.precision)} of accepted answers are right, with {percent(1 - RISK)} "
            f"confidence. That takes a probability of {self.threshold:.4f} or more, and covers "
            f"{self.coverage:.1%} of {self.photos:,} held-out photos"
            + (", before unknown images are turned away." if self.known_only else ".")
        )


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def check_precision(precision: object) -> None:
    if not isinstance(precision, float | np.floating) or not 0 < precision < 1:
        raise HalftoneError(f"accept is a share above 0 and below 1, such as 0.98 (got {precision!r})")


def promise(answers: HeldOutAnswers, precision: float) -> Promise:
    """Or an error that says what it would take."""
    check_precision(precision)
    if found := find_promise(answers, precision):
        return found
    photos, more = len(answers.right), labels_needed(answers, precision)
    message = f"{photos:,} held-out photos cannot support a promise of {percent(precision)}. "
    if more is None:
        message += (
            "Even the surest answers are wrong too often, so it takes a better model, not just more labels."
        )
    else:
        message += f"It would take about {more:,} more labels, on photos drawn at random."
    raise HalftoneError(message)


def find_promise(answers: HeldOutAnswers, precision: float) -> Promise | None:
    confidence, wrong = answers.confidence, np.cumsum(~answers.right)
    counts = sequence(confidence, precision)
    passes = bdtr(wrong[counts - 1], counts, 1 - precision) <= RISK
    if not passes[:1].any():
        return None
    count = int(counts[-1 if passes.all() else passes.argmin() - 1])
    # Midway to the next answer, so that rounding moves neither across.
    threshold = confidence[count - 1 : count + 1].mean() if count < len(confidence) else confidence[-1] - 1e-6
    return Promise(
        precision=precision,
        threshold=threshold,
        photos=len(confidence),
        accepted=count,
        wrong=wrong[count - 1],
    )


def sequence(confidence: np.ndarray, precision: float) -> np.ndarray:
    """How many answers each threshold accepts, in the order in which they are tested.

    Too strict a start fails for lack of photos, and too loose a start for its errors. So the search starts
    where the model's own probabilities give the best chance of passing. No label is looked at.
    """
    counts = _counts(confidence, precision)
    if not len(counts):
        return counts
    # Some labels are wrong however sure the model is.
    expected = np.cumsum(1 - confidence + (1 - precision) / 4)[counts - 1]
    return counts[pdtr(_most_errors(counts, precision), expected).argmax() :]


def labels_needed(answers: HeldOutAnswers, precision: float) -> int | None:
    """Roughly how many more labels would let this model pass. None if no number is likely to."""
    photos = len(answers.right)
    if not photos:
        return _rounded(_fewest_photos(precision) / answers.share_of_labels)
    counts = np.ceil(photos * np.linspace(LEAST_COVERAGE, 1, 17)).astype(int)
    seen, expected = (np.cumsum(errors)[counts - 1] for errors in (~answers.right, 1 - answers.confidence))
    # A few photos without an error do not show that there will be none.
    error_rates = np.maximum(seen, (seen + expected) / 2) / counts
    for total in np.geomspace(1.2 * photos, MOST_GROWTH * max(photos, _fewest_photos(precision)), 100):
        grown = np.ceil(counts * total / photos).astype(int)
        if (bdtr(_most_errors(grown, precision), grown, error_rates) >= WANTED_POWER).any():
            return _rounded((total - photos) / answers.share_of_labels)
    return None


def _counts(confidence: np.ndarray, precision: float) -> np.ndarray:
    """Evenly spaced, from the fewest that could pass. Equally sure answers are accepted together."""
    if len(confidence) < (fewest := _fewest_photos(precision)):
        return np.empty(0, int)
    places = np.linspace(fewest, len(confidence), THRESHOLDS_TRIED).astype(int) - 1
    return np.unique(np.searchsorted(-confidence, -confidence[places], "right"))


def _fewest_photos(precision: float) -> int:
    """That can pass, with no error among them."""
    return math.ceil(math.log(RISK) / math.log(precision))


def _most_errors(counts: np.ndarray, precision: float) -> np.ndarray:
    """With which so many accepted answers pass. NaN where they are too few."""
    return np.where(counts < _fewest_photos(precision), np.nan, bdtrik(RISK, counts, 1 - precision) // 1)


def _rounded(count: float) -> int:
    """Up, to two significant digits."""
    step = 10 ** max(0, int(math.log10(max(count, 1))) - 1)
    return math.ceil(count / step) * step
