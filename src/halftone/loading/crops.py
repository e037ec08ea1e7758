"""Cutting and scaling one picture on the host. Evaluation and prediction share this, so they agree."""

import numpy as np
import torch
from PIL import Image

from halftone.formats.model_card import Preprocessing
from halftone.formats.packed import PackedSplit

LONGEST_ASPECT = 4.0
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def crop_shape(view: Preprocessing, aspect: float) -> tuple[int, int]:
    """(height, width) for pictures whose width over height is `aspect`."""
    if not view.rectangular:
        return view.crop, view.crop
    aspect = min(max(round(aspect, 5), 1 / LONGEST_ASPECT), LONGEST_ASPECT)
    long_side = max(view.crop, int(view.crop / aspect if aspect < 1 else view.crop * aspect) // 8 * 8)
    return (long_side, view.crop) if aspect < 1 else (view.crop, long_side)


def centre_view(image: Image.Image, view: Preprocessing, shape: tuple[int, int]) -> np.ndarray:
    height, width = shape
    across, down = image.size if view.squash else (min(image.size),) * 2
    box_width, box_height = width * across / view.resize, height * down / view.resize
    overhang = max(1.0, box_width / image.width, box_height / image.height)
    left, top = (image.width - box_width / overhang) / 2, (image.height - box_height / overhang) / 2
    left, top = max(left, 0.0), max(top, 0.0)
    box = (left, top, image.width - left, image.height - top)
    return np.asarray(image.resize((width, height), _FILTERS[view.interpolation], box))


def stored_view(split: PackedSplit, row: int, view: Preprocessing, shape: tuple[int, int]) -> np.ndarray:
    if split.info.uniform and split.info.native_size == view.resize == view.crop:
        return split.pixels(row)
    return centre_view(split.image(row), view, shape)


def box_view(split: PackedSplit, row: int, box: np.ndarray, view: Preprocessing) -> np.ndarray:
    """A training crop. JPEGs are decoded no larger than it needs."""
    left, top, right, bottom = box.tolist()
    record = split.index[row]
    spare = min((right - left) * int(record["width"]), (bottom - top) * int(record["height"])) / view.crop
    pixels = split.pixels(row, reduce=spare)
    height, width, _ = pixels.shape
    first_row, first_column = int(top * height), int(left * width)
    rows = slice(first_row, first_row + max(1, round((bottom - top) * height)))
    columns = slice(first_column, first_column + max(1, round((right - left) * width)))
    # torch's uint8 kernel gives Pillow's result several times faster.
    crop = torch.from_numpy(pixels[rows, columns].copy()[None]).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(crop, view.crop, mode=view.interpolation, antialias=True)
    return resized.numpy()[0].transpose(1, 2, 0)
