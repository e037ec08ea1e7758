"""The metrics that training sums over images, and the one that ranks models."""

import math

from pydantic import BaseModel, ConfigDict, Field

# Shares of images whose label is among the likeliest k classes.
TOP_K = {"top1": 1, "top5": 5}
SUMMED_METRICS = ("loss", *TOP_K)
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
