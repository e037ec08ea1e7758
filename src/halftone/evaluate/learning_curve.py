"""From a probe's out-of-fold answers to its cross-validated score, learning curve and forecast."""

import numpy as np

from halftone.core.arrays import packed
from halftone.data.image_list import short_id
from halftone.evaluate.intervals import Interval, mean_interval
from halftone.evaluate.run_record import ClassGain, CrossValidation, CurvePoint, pack_outcomes
from halftone.models.out_of_fold import OutOfFold
from halftone.task import Task

# The power law is fitted to this many of the curve's last points.
POINTS_FITTED = 3
# The error falls at most with this power of the labels. Steeper curves flatten soon.
STEEPEST = 0.5
# The standard error of the power law itself, as a share of the gain that it forecasts.
LAW_ERROR = 0.5
# A forecast needs this many scored images, and this many training labels a class.
FEWEST_IMAGES, FEWEST_A_CLASS = 50, 8
# Nothing is said of a class with fewer scored images.
FEWEST_OF_A_CLASS = 30
CLASSES_NAMED = 5


def cross_validation(answers: OutOfFold, monitored: str) -> CrossValidation:
    labels, sizes, classes = answers.labels, answers.sizes, answers.logits.shape[1]
    # Images × points. Like mAP itself, it leaves out the labels that no image has.
    curve = answers.curve[:, :, labels.any(0) if labels.ndim == 2 else [0]].mean(2, np.float64)
    enough = len(labels) >= FEWEST_IMAGES and sizes.whole >= FEWEST_A_CLASS * classes
    enough = enough and len(sizes.curve) >= POINTS_FITTED
    related = len(np.unique(answers.groups)) < len(labels)
    result = CrossValidation(
        outcomes=pack_outcomes(labels, answers.predictions, classes),
        ids="".join(short_id(f"{number:016x}") for number in answers.ids.tolist()),
        groups=packed(answers.groups.astype("<u4")) if related else None,
        curve=[
            _point(size, mean_interval(curve[:, at], answers.groups)) for at, size in enumerate(sizes.curve)
        ],
        forecast=_point(2 * sizes.whole, _forecast(answers, curve, answers.groups)) if enough else None,
        gains=_class_gains(answers) if enough else [],
    )
    result.keep_for_review(monitored, answers.logits)
    return result


def _point(labels: float, interval: Interval) -> CurvePoint:
    return CurvePoint(
        labels=round(labels), **{key: round(value, 6) for key, value in interval._asdict().items()}
    )


def _forecast(answers: OutOfFold, curve: np.ndarray, groups: np.ndarray | None = None) -> Interval:
    """The score at twice the labels, if the error goes on falling as a power of their number.

    `curve` is images × points. The interval covers the choice of images, by the delta method, and the law.
    """
    sizes, errors = np.log(answers.sizes.curve[-POINTS_FITTED:]), 1 - curve[:, -POINTS_FITTED:]
    # Half a mistake keeps the logarithm finite.
    means = errors.mean(0).clip(0.5 / len(errors))
    slope_weights = (sizes - sizes.mean()) / (len(sizes) * sizes.var())
    power, further = -slope_weights @ np.log(means), np.log(2 * answers.sizes.whole) - sizes[-1]
    factor = np.exp(-power.clip(0, STEEPEST) * further)
    # How each image moves the slope.
    influence = further * means[-1] * ((errors - errors.mean(0)) / means) @ slope_weights
    gain = errors[:, -1].mean() * (1 - factor)
    return mean_interval(1 - factor * (errors[:, -1] + influence), groups, LAW_ERROR * gain)


def _class_gains(answers: OutOfFold) -> list[ClassGain]:
    """Only of classes with enough images, whose score rose along the curve by more than chance explains."""
    task, gains = Task.of_labels(answers.labels), []
    for label, members in enumerate(task.flags(answers.labels, answers.logits.shape[1]).T):
        if len(np.unique(answers.groups[members])) < FEWEST_OF_A_CLASS:
            continue
        curve = answers.curve[:, :, label] if task.multi_label else answers.curve[members, :, 0]
        rises = curve[:, -1] - curve[:, 0]
        now, later = float(curve[:, -1].mean()), _forecast(answers, curve).value
        if rises.mean() > 2 * rises.std() / len(rises) ** 0.5 and later - now >= 0.001:
            gains.append(
                ClassGain(label=label, images=members.sum(), now=round(now, 4), forecast=round(later, 4))
            )
    return sorted(gains, key=lambda gain: gain.now - gain.forecast)[:CLASSES_NAMED]
