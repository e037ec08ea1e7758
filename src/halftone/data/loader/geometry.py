"""Fits a recipe's image sizes to the data."""

import math
from dataclasses import dataclass

from halftone.config.recipe import Recipe
from halftone.data.images.framing import Preprocessing
from halftone.data.packed import DatasetInfo

SMALLEST_SIZE = 8
# Up to this size, scaling on the device without antialiasing loses little.
SMALL_IMAGE = 64
# `fit: auto` keeps whole images where a central square would lose more. It loses a third of a 3:2 photo.
MOST_CROP_LOSS = 0.35
# Of a whole image, a random crop keeps at least this much.
WHOLE_MIN_AREA = 0.9


@dataclass(frozen=True)
class FittedPhase:
    from_epoch: int
    batch_size: int
    min_area: float
    # The image is squeezed into the square, and not cropped.
    whole: bool
    # How evaluation frames an image. Training crops to the same sizes.
    view: Preprocessing


def fit_phases(recipe: Recipe, data: DatasetInfo, size_override: int | None) -> list[FittedPhase]:
    """The last phase takes the run's image size and the first its batch size; others keep in proportion."""
    phases = recipe.all_phases()
    final_size = size_override or (
        recipe.image_size if recipe.enlarge else min(recipe.image_size, data.native_size)
    )
    whole = recipe.fit == "whole" or (recipe.fit == "auto" and data.crop_loss > MOST_CROP_LOSS)
    fitted = []
    for phase in phases:
        size = max(SMALLEST_SIZE, round(phase.image_size * final_size / phases[-1].image_size))
        crop = size
        if recipe.augment.crop == "shift":
            # Shifts are in the data's own pixels, so small images are cropped first and scaled on the device.
            crop = min(final_size if final_size <= SMALL_IMAGE else size, data.native_size)
        view = Preprocessing(
            stored_size=data.stored_size,
            resize=crop if whole else int(crop * recipe.evaluation.resize_ratio),
            crop=crop,
            input_size=size,
            squash=whole or recipe.evaluation.squash,
            rectangular=phase.rectangular and not whole,
            interpolation=recipe.evaluation.interpolation,
            mean=recipe.normalize.mean,
            std=recipe.normalize.std,
            tta=recipe.evaluation.tta,
            tta_below=recipe.evaluation.tta_below,
            value_range=data.value_range,
        )
        min_area = max(phase.min_area or recipe.augment.min_area, WHOLE_MIN_AREA * whole)
        fitted.append(FittedPhase(phase.from_epoch, phase.batch_size, min_area, whole, view))
    return fitted


def strides_to_drop(image_size: int) -> int:
    """How many early halvings an ImageNet network gives up on small images: one to 112 px, two to 56."""
    return max(0, min(2, math.floor(math.log2(224 / image_size))))
