"""The `training` block of params.yaml: options for all variants, over either preset."""

from typing import Annotated, Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from halftone.config.recipe import (
    Balance,
    Decay,
    Degrees,
    Fit,
    Magnitude,
    MetricName,
    ProbeRecipe,
    Recipe,
    Smoothing,
    Strength,
)
from halftone.core.params import AnyCase, Settings

_PLACES = {
    **dict.fromkeys(("lr", "weight_decay"), "optimizer"),
    "smoothing": "loss",
    **dict.fromkeys(("mixup", "cutmix", "rotate", "randaugment", "erase"), "augment"),
}
NOT_FOR_PROBES = ("lr", "accumulation", "clip_norm", "average_decay", "mixup", "cutmix")


class TrainingSettings(Settings):
    """None keeps each recipe's value."""

    lr: PositiveFloat | None = None
    """Sets every variant's `optimizer.lr`, and its `lr_scale` and `batch_norm_lr_scale` to 1."""
    weight_decay: NonNegativeFloat | None = None
    """Sets `optimizer.weight_decay`, or a probe's `init.head_decay`. Muon has none, and refuses it."""
    balance: Balance | None = None
    metric: MetricName | None = None
    patience: PositiveInt | None = None
    fit: Fit | None = None
    accumulation: PositiveInt | None = None
    clip_norm: PositiveFloat | None = None
    average_decay: Decay | None = None
    """Set the recipe's `balance`, `metric`, `patience`, `fit`, `accumulation`, `clip_norm`,
    `average_decay`."""
    flip: Annotated[Literal["none", "horizontal", "vertical", "both"], AnyCase] | None = None
    """Sets `augment.flip` and `augment.flip_vertical`."""
    smoothing: Smoothing | None = None
    rotate: Degrees | None = None
    randaugment: Magnitude | None = None
    erase: Strength | None = None
    mixup: NonNegativeFloat | None = None
    cutmix: NonNegativeFloat | None = None
    """Set `smoothing` in `loss`, and `rotate`, `randaugment`, `erase`, `mixup` and `cutmix` in `augment`."""

    def as_recipe_keys(self, recipe: Recipe) -> dict[str, Any]:
        probe = isinstance(recipe, ProbeRecipe)
        given = self.model_dump(exclude_none=True, exclude={"flip", *(NOT_FOR_PROBES if probe else ())})
        unscaled = {"lr_scale": 1.0, "batch_norm_lr_scale": 1.0}
        block: dict[str, Any] = {"optimizer": unscaled} if "lr" in given else {}
        if probe and "weight_decay" in given:
            block["init"] = {"head_decay": given.pop("weight_decay")}
        if self.flip:
            mirrored = "alternating" if recipe.augment.flip == "alternating" else "random"
            block["augment"] = {
                "flip": mirrored if self.flip in ("horizontal", "both") else "none",
                "flip_vertical": self.flip in ("vertical", "both"),
            }
        for key, value in given.items():
            (block.setdefault(_PLACES[key], {}) if key in _PLACES else block)[key] = value
        return block
