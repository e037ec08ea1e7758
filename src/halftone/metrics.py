"""Metrics by name. One that is added here and to `split_metrics` reaches logs, curves and reports."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from halftone.core.errors import HalftoneError


class Metric(NamedTuple):
    """A share, of which more is better."""

    label: str
    tasks: tuple[str, ...] = ("single_label", "multi_label")
    # With fewer it says nothing, and reports leave it out.
    least_classes: int = 2


METRICS = {
    "map": Metric("mAP", ("multi_label",)),
    "top1": Metric("top-1"),
    "top5": Metric("top-5", ("single_label",), least_classes=6),
    "balanced_top1": Metric("balanced top-1", ("single_label",)),
    "macro_f1": Metric("macro-F1"),
}
# Those that are sums over images, which a training step can keep.
ACCURACIES = ("top1", "top5")
SUMMED_METRICS = ("loss", *ACCURACIES)
# Those that are means over the classes that a split has.
CLASS_MEANS = ("map", "balanced_top1", "macro_f1")
HEADLINE_METRICS = {"single_label": "top1", "multi_label": "map"}


def metrics_of(task: str) -> dict[str, str]:
    """Labels by name, the headline metric first."""
    labels = {name: metric.label for name, metric in METRICS.items() if task in metric.tasks}
    return labels | ({"top1": "exact match"} if task == "multi_label" else {})


def usual_metric(task: str, balance: str) -> str:
    return "balanced_top1" if balance != "none" and task == "single_label" else HEADLINE_METRICS[task]


def judging_metric(keeping: str, task: str, balance: str, params: Mapping[str, Any]) -> str:
    """For verdicts and trials. A probe keeps its head by the loss, which is no goal unless asked for."""
    asked = (params.get("training") or {}).get("metric")
    return keeping if keeping != "loss" or asked else usual_metric(task, balance)


def check_metric(key: str, name: str, task: str) -> None:
    if name not in (valid := [*metrics_of(task), "loss"]):
        raise HalftoneError(
            f"{key}: {task.replace('_', '-')} data has no {name}; valid choices: {', '.join(valid)}"
        )


class MetricSums(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    images: int = 0
    sums: dict[str, float] = Field(default_factory=lambda: dict.fromkeys(SUMMED_METRICS, 0.0))

    def add(self, images: int, sums: dict[str, float]) -> None:
        self.images += images
        self.sums = {name: total + sums[name] for name, total in self.sums.items()}

    def mean(self, name: str) -> float | None:
        """None where nothing was measured, or the result is not finite."""
        value = self.sums[name] / self.images if self.images else math.nan
        return value if math.isfinite(value) else None

    def means(self, task: str) -> dict[str, float | None]:
        return {name: self.mean(name) for name in self.sums if name in ("loss", *metrics_of(task))}
