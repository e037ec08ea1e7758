"""Cutting and scaling one stored picture on the host."""

import numpy as np
import torch

from halftone.formats.framing import centre_view
from halftone.formats.model_card import Preprocessing
from halftone.formats.packed import PackedSplit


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
