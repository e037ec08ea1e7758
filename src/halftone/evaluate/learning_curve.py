"""From a probe's out-of-fold answers to its cross-validated score, learning curve and forecast."""

import numpy as np

from halftone.core.arrays import packed
from halftone.data.image_list import short_id
from halftone.evaluate.intervals import mean_interval
from halftone.evaluate.run_record import ClassGain, CrossValidation, CurvePoint, pack_outcomes
from halftone.models.out_of_fold import OutOfFold, TrainingSizes
from halftone.task import Task

# The power law is fitted to this many of the curve's last points.
POINTS_FITTED = 3
# The error falls at most with this power of the labels. Steeper curves flatten soon.
STEEPEST = 0.5
# The standard error of the power law itself, as a share of the gain that it forecasts.
LAW_ERROR = 0.5
# A forecast needs this many scored images, and this many training labels a class.
FEWEST_IMAGES, FEWEST_A_CLASS = 50, 8
# Nothing is said of a class with fewer scored images, or fewer mistakes.
FEWEST_OF_A_CLASS, FEWEST_MISTAKES = 30, 5
CLASSES_NAMED = 5


def cross_validation(answers: OutOfFold, monitored: str) -> CrossValidation:
    labels, sizes, classes = answers.labels, answers.sizes, answers.logits.shape[1]
    # Images × points. Like mAP itself, it leaves out the labels that no image has.
    curve = answers.curve[:, :, labels.any(0) if labels.ndim == 2 else [0]].mean(2, np.float64)
    enough = len(labels) >= FEWEST_IMAGES and sizes.whole >= FEWEST_A_CLASS * classes
    enough = enough and len(sizes.curve) >= POINTS_FITTED
    related = len(np.unique(answers.groups)) < len(labels)
    # Two training images that mislead each other's heads make two mistakes by one stroke of chance, which
    # can double the variance. Images that no head learns from are independent.
    design_effect = round(1 + float(np.mean(answers.splits == 0)), 2)

    def point(size: float, contributions: np.ndarray, error: float = 0.0) -> CurvePoint:
        value, low, high = np.round(mean_interval(contributions, answers.groups, error, design_effect), 6)
        return CurvePoint(labels=round(size), value=value, low=low, high=high)

    forecast = None
    if enough:
        later = _at_twice_the_labels(curve, sizes)
        forecast = point(2 * sizes.whole, later, LAW_ERROR * (later - curve[:, -1]).mean())
    result = CrossValidation(
        outcomes=pack_outcomes(labels, answers.predictions, classes),
        ids="".join(short_id(f"{number:016x}") for number in answers.ids.tolist()),
        groups=packed(answers.groups.astype("<u4")) if related else None,
        design_effect=design_effect,
        curve=[point(size, curve[:, at]) for at, size in enumerate(sizes.curve)],
        forecast=forecast,
        gains=_class_gains(answers) if enough else [],
    )
    result.keep_for_review(monitored, answers.logits)
    return result


def _at_twice_the_labels(curve: np.ndarray, sizes: TrainingSizes) -> np.ndarray:
    """Each image's contribution to the score, if the error goes on falling as a power of the labels.

    `curve` is images × points. A contribution includes how the image moves the fitted power.
    """
    logs, errors = np.log(sizes.curve[-POINTS_FITTED:]), 1 - curve[:, -POINTS_FITTED:]
    # Half a mistake keeps the logarithm finite.
    means = errors.mean(0).clip(0.5 / len(errors))
    slope_weights = (logs - logs.mean()) / (len(logs) * logs.var())
    power, further = -slope_weights @ np.log(means), np.log(2 * sizes.whole) - logs[-1]
    influence = further * means[-1] * ((errors - errors.mean(0)) / means) @ slope_weights
    return 1 - np.exp(-power.clip(0, STEEPEST) * further) * (errors[:, -1] + influence)


def _class_gains(answers: OutOfFold) -> list[ClassGain]:
    """The classes with enough images, whose score rose along the curve by more than chance explains.

    The forecasts only rank them: the largest of several is too high to be shown.
    """
    task, found = Task.of_labels(answers.labels), []
    flags = task.flags(answers.labels, answers.logits.shape[1]).T
    sizes = np.array([len(np.unique(answers.groups[members])) for members in flags])
    # Small classes tend to gain most, so a ranking without most of them would mislead.
    if np.median(sizes) < FEWEST_OF_A_CLASS:
        return []
    for label in np.flatnonzero(sizes >= FEWEST_OF_A_CLASS).tolist():
        members, images = flags[label], sizes[label]
        curve = answers.curve[:, :, label] if task.multi_label else answers.curve[members, :, 0]
        rises, means = curve[:, -1] - curve[:, 0], curve.mean(0, np.float64).round(4)
        gain = _at_twice_the_labels(curve, answers.sizes).mean() - means[-1]
        rose = rises.mean() > 2 * rises.std() / len(rises) ** 0.5
        if rose and gain >= 0.001 and images * (1 - means[-1]) >= FEWEST_MISTAKES:
            named = ClassGain(label=label, images=members.sum(), earlier=means[-POINTS_FITTED], now=means[-1])
            found.append((-gain, label, named))
    return [named for *_, named in sorted(found)[:CLASSES_NAMED]]
