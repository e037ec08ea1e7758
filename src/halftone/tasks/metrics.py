"""Metrics by name. One that is added here and to `classification.hits` reaches logs, curves and reports."""

import math
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field


class Accuracy(NamedTuple):
    """A share of the images."""

    label: str
    # With fewer it says nothing, and reports leave it out.
    least_classes: int = 2


ACCURACIES = {"top1": Accuracy("top-1"), "top5": Accuracy("top-5", least_classes=6)}
SUMMED_METRICS = ("loss", *ACCURACIES)
# It chooses the epoch to keep.
HEADLINE_METRIC = "top1"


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

    def means(self, prefix: str) -> dict[str, float | None]:
        return {f"{prefix}_{name}": self.mean(name) for name in self.sums}
