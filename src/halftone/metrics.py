"""Every metric, once.

An entry in METRICS reaches the curves, the run records, metrics/summary.json, the leaderboard,
`halftone score`, `training.metric` and `halftone review`. A label and a function are enough:

    "mcc": Metric("MCC", sklearn.metrics.matthews_corrcoef, tasks=(SINGLE_LABEL,)),

Labels and predictions are N class numbers or, for multi-label data, N × C flags.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from halftone.config.recipe import Recipe, TrainedRecipe
from halftone.core.errors import HalftoneError
from halftone.core.params import unknown_choice
from halftone.task import MULTI_LABEL, SINGLE_LABEL, Task, score_cuts

# Bounds the float64 copies of logits: ImageNet's would take 400 MB each.
ROWS_AT_A_TIME = 4096
# A run's record keeps a multi-label score as one of this many ranks.
RANKS = 255

# From the labels and a second array, to an array with one row an image.
PerImage = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Metric:
    """A score of at most 1, of which more is better. The loss is the one exception."""

    label: str
    # Of the labels and the answers. The answers are the predictions, unless `from_logits` is given.
    value: Callable[[np.ndarray, np.ndarray], float]
    tasks: tuple[Task, ...] = (SINGLE_LABEL, MULTI_LABEL)
    # From the labels and the logits to the answers.
    from_logits: PerImage | None = None
    # How a run's record keeps such answers for the review.
    compress: PerImage = lambda labels, answers: answers.clip(-6e4, 6e4)
    dtype: str = "<f2"
    # A formula for `contributions`, which is faster than the jackknife.
    influence: PerImage | None = None
    # A mean over the classes that the split has, so reports say when some are missing.
    over_classes: bool = False
    # With fewer classes it says nothing, and reports leave it out.
    least_classes: int = 2
    # The tasks for which it is a row of `dvc metrics diff`, which should stay short.
    in_summary: tuple[Task, ...] = (SINGLE_LABEL, MULTI_LABEL)

    def answers(self, labels: np.ndarray, logits: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return self.from_logits(labels, logits) if self.from_logits else predictions

    def contributions(self, labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """For each image, the metric plus how far the metric moves with more weight on that image.

        Their mean is the metric and their variance gives its interval, so one method judges every metric.
        """
        return (self.influence or partial(_jackknife, self.value))(labels, answers)


def _jackknife(value: Callable[..., float], labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Leaves out one image at a time, and only one of those with the same label and answer."""
    if len(labels) == 1:
        return np.array([value(labels, answers)])
    _, rows, kinds = np.unique(np.column_stack([labels, answers]), True, True, axis=0)
    without = np.array([value(np.delete(labels, row, 0), np.delete(answers, row, 0)) for row in rows])
    without = without[kinds.ravel()]
    return value(labels, answers) + (len(labels) - 1) * (without.mean() - without)


def _mean_over_images(label: str, per_image: PerImage, **options: Any) -> Metric:
    return Metric(label, lambda *both: float(per_image(*both).mean()), influence=per_image, **options)


def _correct(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return Task.of_labels(labels).correct(predictions, labels).astype(float)


def _as_given(labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
    return answers.astype(float)


def _losses(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    parts = (slice(start, start + ROWS_AT_A_TIME) for start in range(0, len(labels), ROWS_AT_A_TIME))
    return np.concatenate([Task.of_labels(labels).losses(logits[part], labels[part]) for part in parts])


class ClassCounts(NamedTuple):
    """For each class: its images, the images that were given it, and those that are both."""

    images: np.ndarray
    predicted: np.ndarray
    found: np.ndarray


def class_counts(labels: np.ndarray, predictions: np.ndarray, classes: int = 0) -> ClassCounts:
    if labels.ndim == 2:
        return ClassCounts(labels.sum(0), predictions.sum(0), (labels & predictions).sum(0))
    classes = max(classes, labels.max() + 1, predictions.max() + 1)
    parts = labels, predictions, labels[labels == predictions]
    return ClassCounts(*(np.bincount(part, minlength=classes) for part in parts))


def _class_mean(values: np.ndarray | list[float]) -> float:
    return float(np.sum(values)) / max(1, len(values))


def _balanced_top1(labels: np.ndarray, predictions: np.ndarray) -> float:
    images, _, found = class_counts(labels, predictions)
    return _class_mean(found[images > 0] / images[images > 0])


def _balanced_top1_influence(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    images, _, found = class_counts(labels, predictions)
    recall = found / images.clip(1)
    influence = ((labels == predictions) - recall[labels]) * len(labels) / images[labels]
    return (recall.sum() + influence) / np.count_nonzero(images)


def _macro_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    images, predicted, found = class_counts(labels, predictions)
    return _class_mean(2 * found[images > 0] / (images + predicted)[images > 0])


def _macro_f1_influence(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    images, predicted, found = class_counts(labels, predictions)
    weight = (images > 0) / (images + predicted).clip(1)
    f1 = 2 * found * weight
    if labels.ndim == 2:
        influence = (2 * (labels & predictions) - f1 * labels - f1 * predictions) @ weight
    else:
        influence = (2 * (labels == predictions) - f1[labels]) * weight[labels] - (f1 * weight)[predictions]
    return (f1.sum() + len(labels) * influence) / max(1, np.count_nonzero(images))


def average_precision(flags: np.ndarray, scores: np.ndarray) -> float:
    _, predicted, found = score_cuts(scores.astype(float), flags)
    return float((np.diff(found, prepend=0) * found / predicted).sum() / found[-1])


def _map(labels: np.ndarray, scores: np.ndarray) -> float:
    return _class_mean([average_precision(*pair) for pair in _by_label(labels, scores) if pair[0].any()])


def _map_influence(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    total = np.zeros(len(labels))
    for flags, column in _by_label(labels, scores):
        ranks = np.unique(column, return_inverse=True)[1]
        positives, count = np.bincount(ranks, flags), max(1, flags.sum())
        reached, found = (np.cumsum(at[::-1])[::-1] for at in (np.bincount(ranks), positives))
        precision, share = found / reached, positives / reached
        average = positives @ precision / count
        # A positive brings its own precision, and every image changes that of the positives below it.
        gain = flags * (precision[ranks] - average + np.cumsum(share)[ranks])
        total += average + len(labels) * (gain - np.cumsum(share * precision)[ranks]) / count
    return total / max(1, labels.any(0).sum())


def _ranks(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """How many positives each score reaches. That is all that mAP asks, so up to RANKS nothing is lost."""
    columns = []
    for flags, column in _by_label(labels, scores):
        cuts = np.sort(column[flags])
        cuts = cuts[np.arange(RANKS) * len(cuts) // RANKS] if len(cuts) > RANKS else cuts
        columns.append(np.searchsorted(cuts, column, "right"))
    return np.column_stack(columns)


def _by_label(labels: np.ndarray, scores: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(zip(labels.T, scores.reshape(labels.shape).T, strict=True))


# A task's first metric is its headline.
METRICS = {
    "map": Metric(
        "mAP",
        _map,
        tasks=(MULTI_LABEL,),
        from_logits=lambda labels, logits: logits,
        compress=_ranks,
        dtype="u1",
        influence=_map_influence,
        over_classes=True,
    ),
    "top1": _mean_over_images("top-1", _correct),
    "top5": _mean_over_images(
        "top-5",
        _as_given,
        tasks=(SINGLE_LABEL,),
        from_logits=lambda labels, logits: SINGLE_LABEL.in_top(logits, labels, 5),
        dtype="u1",
        least_classes=6,
        in_summary=(),
    ),
    "balanced_top1": Metric(
        "balanced top-1",
        _balanced_top1,
        (SINGLE_LABEL,),
        influence=_balanced_top1_influence,
        over_classes=True,
    ),
    "macro_f1": Metric(
        "macro-F1", _macro_f1, influence=_macro_f1_influence, over_classes=True, in_summary=(MULTI_LABEL,)
    ),
}
WITH_LOSS = {"loss": _mean_over_images("loss", _as_given, from_logits=_losses), **METRICS}


def metrics_of(task: Task, classes: float = math.inf) -> dict[str, str]:
    """The label of each metric that applies, by name."""
    return {
        name: "exact match" if name == "top1" and task.multi_label else metric.label
        for name, metric in METRICS.items()
        if task in metric.tasks and classes >= metric.least_classes
    }


def headline(task: Task) -> str:
    return next(iter(metrics_of(task)))


def measure(logits: np.ndarray, labels: np.ndarray, thresholds: list[float] | None) -> dict[str, float]:
    """The loss and every metric of the task."""
    task = Task.of_labels(labels)
    predictions = task.decide(logits, thresholds)
    if not task.multi_label:  # an output that is not finite is a wrong answer
        predictions = np.where(np.isfinite(logits).all(1), predictions, (labels + 1) % logits.shape[1])
    metrics = {name: metric for name, metric in WITH_LOSS.items() if task in metric.tasks}
    return {
        name: float(metric.value(labels, metric.answers(labels, logits, predictions)))
        for name, metric in metrics.items()
    }


def headline_parts(labels: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """The headline metric's contributions: images × 1 or, for multi-label data, images × labels."""
    if labels.ndim == 1:
        return _correct(labels, logits.argmax(1))[:, None]
    return np.column_stack(
        [_map_influence(flags[:, None], column) for flags, column in _by_label(labels, logits)]
    )


def judging_metric(monitored: str, task: Task, balance: str, params: Mapping[str, Any]) -> str:
    """The metric of verdicts and trials. A probe monitors the loss, which is no goal unless the user asks."""
    if monitored != "loss" or (params.get("training") or {}).get("metric"):
        return monitored
    return headline(task) if balance == "none" or task.multi_label else "balanced_top1"


def check_recipe(variant: str, recipe: Recipe, task: Task | None = None) -> None:
    """Refuse a metric that does not exist or, once the data's task is known, does not apply to it."""

    def check(key: str, name: str | None, *others: str) -> None:
        if name and name not in (valid := [*METRICS, *others]):
            raise HalftoneError(f"{key}: {unknown_choice('metric', name, valid)}")
        if name and task and name not in (valid := [*metrics_of(task), *others]):
            kind = task.name.replace("_", "-")
            raise HalftoneError(f"{key}: {kind} data has no {name}; valid choices: {', '.join(valid)}")

    check(f"training.metric or recipes.{variant}.metric", recipe.metric, "loss")
    if isinstance(recipe, TrainedRecipe):
        check(f"recipes.{variant}.stop.metric", recipe.stop.metric)
