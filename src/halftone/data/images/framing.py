"""The part of a picture that a model sees. Evaluation and prediction share this, so they agree."""

from typing import Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel

from halftone.data.images.decode import shrink
from halftone.data.images.deep import ValueRange

LONGEST_ASPECT = 4.0
FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


class Preprocessing(BaseModel, frozen=True):
    """Shrink the short side to `stored_size`, scale it to `resize`, cut `crop`, scale to `input_size`."""

    stored_size: int
    resize: int
    crop: int
    input_size: int
    # Scale both sides to `resize`, ignoring the aspect ratio.
    squash: bool
    # The crop's long side follows the aspect ratio.
    rectangular: bool
    interpolation: Literal["bilinear", "bicubic"]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    tta: Literal["none", "mirror", "mirror_shift"]
    # Only an image whose plain answer has a lower probability gets test-time augmentation.
    tta_below: float = 1.0
    # The values of a deep image that become black and white, before all else. None is its type's whole range.
    value_range: ValueRange | None = None


def crop_shape(view: Preprocessing, aspect: float) -> tuple[int, int]:
    """(height, width) for pictures whose width over height is `aspect`."""
    if not view.rectangular:
        return view.crop, view.crop
    aspect = min(max(round(aspect, 5), 1 / LONGEST_ASPECT), LONGEST_ASPECT)
    long_side = max(view.crop, int(view.crop / aspect if aspect < 1 else view.crop * aspect) // 8 * 8)
    return (long_side, view.crop) if aspect < 1 else (view.crop, long_side)


def centre_box(
    image: Image.Image, view: Preprocessing, shape: tuple[int, int]
) -> tuple[float, float, float, float]:
    """Left, top, right and bottom."""
    height, width = shape
    across, down = image.size if view.squash else (min(image.size),) * 2
    box_width, box_height = width * across / view.resize, height * down / view.resize
    overhang = max(1.0, box_width / image.width, box_height / image.height)
    left, top = (image.width - box_width / overhang) / 2, (image.height - box_height / overhang) / 2
    left, top = max(left, 0.0), max(top, 0.0)
    return left, top, image.width - left, image.height - top


def centre_view(image: Image.Image, view: Preprocessing, shape: tuple[int, int]) -> np.ndarray:
    return np.asarray(image.resize(shape[::-1], FILTERS[view.interpolation], centre_box(image, view, shape)))


def framed(pixels: np.ndarray, view: Preprocessing) -> np.ndarray:
    """A decoded photo, through the same steps as a test image."""
    image = Image.fromarray(shrink(pixels, view.stored_size))
    return centre_view(image, view, crop_shape(view, image.width / image.height))
