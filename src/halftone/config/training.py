"""The `training` block of params.yaml: options for all variants, over either preset."""

from typing import Any

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from halftone.config.recipe import Decay, Smoothing
from halftone.core.params import Settings

_PLACES = {
    "lr": "optimizer",
    "weight_decay": "optimizer",
    "smoothing": "loss",
    "mixup": "augment",
    "cutmix": "augment",
}


class TrainingSettings(Settings):
    """None is each recipe's own."""

    lr: PositiveFloat | None = None
    weight_decay: NonNegativeFloat | None = None
    accumulation: PositiveInt | None = None
    clip_norm: PositiveFloat | None = None
    average_decay: Decay | None = None
    smoothing: Smoothing | None = None
    mixup: NonNegativeFloat | None = None
    cutmix: NonNegativeFloat | None = None

    def as_recipe_keys(self) -> dict[str, Any]:
        block: dict[str, Any] = {"optimizer": {"lr_scale": 1.0}} if self.lr else {}
        for key, value in self.model_dump(exclude_none=True).items():
            (block.setdefault(_PLACES[key], {}) if key in _PLACES else block)[key] = value
        return block
