"""Whether one picture lies within another, pixel by pixel. Features alone take two churches for copies."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from PIL import Image
from scipy import fft, ndimage

SIDE = 48
# Of the smaller picture, the middle that is looked for.
MIDDLE = 0.8
# From equal size down to a crop of a third of the area.
SCALES = 1.07 ** -np.arange(9)
# The correlation of their fine detail from which two pictures are copies.
LEAST_MATCH = 0.76


def are_copies(first: Image.Image, second: Image.Image) -> bool:
    return any(match >= LEAST_MATCH for match in _matches(first, second))


def _matches(first: Image.Image, second: Image.Image) -> Iterator[float]:
    """The likeliest alignments first. The very first takes one picture for the other, stretched."""
    first, second = (_scaled(image.convert("L"), 2 * SIDE) for image in (first, second))
    both = [(_detail(_scaled(whole, SIDE)), part) for whole, part in ((first, second), (second, first))]
    yield _best_match(both[0][0], _detail(second.resize(both[0][0].shape[::-1])))
    for scale in SCALES:
        for whole, part in both:
            yield _best_match(whole, _detail(_scaled(part, SIDE * scale)))


def _scaled(image: Image.Image, side: float) -> Image.Image:
    """To the area of a square of that side."""
    factor = side / math.sqrt(image.width * image.height)
    return image.resize(
        [min(max(4, round(length * factor)), 8 * SIDE) for length in image.size], Image.Resampling.BILINEAR
    )


def _detail(image: Image.Image) -> np.ndarray:
    """Of even contrast, so that an outline against a plain background counts for no more than texture."""
    grey = np.asarray(image, np.float32)
    edges = _blurred(grey, 0.7) - _blurred(grey, 2)
    return edges / np.sqrt(_blurred(edges**2, 2) + 1)


def _blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    return _blur(len(values), sigma) @ values @ _blur(values.shape[1], sigma).T


@lru_cache(maxsize=512)
def _blur(length: int, sigma: float) -> np.ndarray:
    """As a matrix, which at this size is several times faster than the filter."""
    return ndimage.gaussian_filter1d(np.eye(length, dtype=np.float32), sigma, axis=0)


def _best_match(whole: np.ndarray, part: np.ndarray) -> float:
    """Normalised cross-correlation at the best place, mirrored or not."""
    top, left = (round(length * (1 - MIDDLE) / 2) for length in part.shape)
    part = part[top : len(part) - top, left : part.shape[1] - left]
    rows, columns = np.subtract(whole.shape, part.shape) + 1
    if min(rows, columns) < 1:
        return 0.0
    patterns = fft.rfft2(np.stack([part, part[:, ::-1], np.ones_like(part)]), whole.shape).conj()
    *products, energy = fft.irfft2(fft.rfft2(np.stack([whole, whole, whole**2])) * patterns, whole.shape)
    lengths = np.sqrt(energy.clip(0) * (part**2).sum()) + 1e-3
    return float((np.maximum(*products) / lengths)[:rows, :columns].max())
