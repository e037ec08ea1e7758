"""Cutting and scaling stored pictures on the host. Loader processes run this, so it imports no torch."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from halftone.data.images.framing import FILTERS, Preprocessing, centre_view
from halftone.data.packed import Encoding, PackedSplit

_BASELINE_FRAME, _START_OF_SCAN = 0xC0, 0xDA


def cut_all(split: PackedSplit, cut: Callable[..., np.ndarray], windows: np.ndarray | None) -> np.ndarray:
    """The bytes that `cut` gives for each image of the split, end to end."""
    arguments = [()] * len(split) if windows is None else windows.tolist()
    return np.concatenate([cut(split, row, *window).ravel() for row, window in enumerate(arguments)])


def stored_view(split: PackedSplit, row: int, view: Preprocessing, shape: tuple[int, int]) -> np.ndarray:
    if split.info.uniform and split.info.native_size == view.resize == view.crop:
        return split.pixels(row)
    return centre_view(split.image(row), view, shape)


def resized_crop(
    split: PackedSplit, row: int, left: int, top: int, width: int, height: int, flip: int, view: Preprocessing
) -> np.ndarray:
    """A training crop, as torchvision's transforms cut it."""
    if split.index["encoding"][row] == Encoding.JPEG and not split.info.unpacks:
        size = int(split.index["width"][row]), int(split.index["height"][row])
        crop = _top_of_jpeg(split.record(row), size, top + height) or split.image(row)
        crop = crop.crop((left, top, left + width, top + height))
    else:
        crop = Image.fromarray(split.pixels(row)[top : top + height, left : left + width])
    # Across and then down, as on a GPU. Left to itself, Pillow picks the order, and the rounding with it.
    for size in ((view.crop, height), (view.crop, view.crop)):
        crop = crop.resize(size, FILTERS[view.interpolation])
    return np.asarray(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else crop)


def _top_of_jpeg(content: bytes, size: tuple[int, int], rows: int) -> Image.Image | None:
    """Decodes no further down than `rows`, by lowering the height in a baseline JPEG's header."""
    # A row's colours are interpolated from the block below it too.
    height, at = min(size[1], rows + 16), 2
    while content[at] == 0xFF and content[at + 1] not in (_BASELINE_FRAME, _START_OF_SCAN, 0xFF):
        at += 2 + int.from_bytes(content[at + 2 : at + 4])
    frame = bytes([0xFF, _BASELINE_FRAME, 0, 17, 8]) + size[1].to_bytes(2) + size[0].to_bytes(2)
    if not content.startswith(frame, at):  # progressive, grey or otherwise unusual
        return None
    shortened = content[: at + 5] + height.to_bytes(2) + content[at + 7 :]
    return Image.frombytes("RGB", (size[0], height), shortened, "jpeg", "RGB", "")
