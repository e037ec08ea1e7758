"""Whether one picture lies within another, pixel by pixel. Features alone confuse similar scenes."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from PIL import Image, ImageOps
from scipy import fft, ndimage

SIDE = 48
# The central share of the smaller picture that is searched for in the larger.
MIDDLE = 0.8
# From equal size down to a crop of a third of the area.
SCALES = 1.07 ** -np.arange(9)
# The correlation of their fine detail from which two pictures are copies.
LEAST_MATCH = 0.76
# How far the search strays from a scale that is roughly known, as the logarithm of their ratio.
SCALE_REACH = 0.11
# The correlation of their grey values from which two pictures are the same as they stand.
LEAST_PLAIN_MATCH = 0.988
# Grey levels within which two pixels are alike, and the share of a plain shape's picture that is background.
ALIKE, LEAST_BACKGROUND = 3, 0.2
# Pixels of a sketch with fine detail. Fashion-MNIST and drawn shapes have fewer, and photos on white more.
LEAST_DETAILED = 700
# The share of its pixels with even coarse detail, below which a picture is a gradient.
LEAST_UNEVEN = 0.02


def are_copies(first: Image.Image, second: Image.Image, scale: float | None = None) -> bool:
    """`scale`, if known, shortens the search: about what share of the first's width the second shows."""
    first, second = first.convert("L"), second.convert("L")
    # So small a copy has lost the detail that would be compared.
    tiny = min(image.width * image.height for image in (first, second)) < (SIDE / 2) ** 2
    return (tiny and are_the_same(first, second)) or any(
        match >= LEAST_MATCH for match in _matches(first, second, scale)
    )


def is_plain(sketch: Image.Image) -> bool:
    """Only a gradient, or little more than an outline on a blank background, as a digit is."""
    grey = np.asarray(sketch, np.int16)

    def lost_at(scale: float) -> np.ndarray:
        way = Image.Resampling.LANCZOS
        smaller = sketch.resize([max(1, int(length * scale)) for length in sketch.size], way)
        return np.abs(grey - np.asarray(smaller.resize(sketch.size, way))) > ALIKE

    if lost_at(1 / 4).mean() < LEAST_UNEVEN:
        return True
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    blank = np.abs(grey - np.bincount(border).argmax()) <= ALIKE
    # A sky is blank too, but does not reach the lower corners.
    on_blank = blank.mean() >= LEAST_BACKGROUND and blank[np.ix_([0, -1], [0, -1])].sum() >= 3
    return bool(on_blank and lost_at(2 / 3).sum() < LEAST_DETAILED)


def are_the_same(first: Image.Image, second: Image.Image) -> bool:
    """Whether two grey pictures are equal apart from size, brightness and mirroring."""
    return max(_plain_match(first, side) for side in (second, ImageOps.mirror(second))) >= LEAST_PLAIN_MATCH


def _plain_match(*images: Image.Image) -> float:
    """The correlation at the smaller one's size, whichever filter made it."""

    def unit(image: Image.Image) -> np.ndarray:
        values = np.array(image, float).ravel()
        values -= values.mean()
        return values / (np.linalg.norm(values) + 1e-9)

    smaller, larger = sorted(images, key=lambda image: image.width * image.height)
    return max(float(unit(smaller) @ unit(larger.resize(smaller.size, way))) for way in Image.Resampling)


def _matches(first: Image.Image, second: Image.Image, near: float | None) -> Iterator[float]:
    """The correlation at each scale, the likeliest first. The very first is for a resized copy."""
    first, second = (_scaled(image, 2 * SIDE) for image in (first, second))
    both = [(_detail(_scaled(whole, SIDE)), part) for whole, part in ((first, second), (second, first))]
    yield _best_match(both[0][0], _detail(second.resize(both[0][0].shape[::-1])))
    for scale in SCALES:
        for (whole, part), ratio in zip(both, (scale, 1 / scale), strict=True):
            if near is None or abs(math.log(ratio / near)) < SCALE_REACH:
                yield _best_match(whole, _detail(_scaled(part, SIDE * scale)))


def _scaled(image: Image.Image, side: float) -> Image.Image:
    """Resized to the area of a square of that side."""
    factor = side / math.sqrt(image.width * image.height)
    return image.resize(
        [min(max(4, round(length * factor)), 8 * SIDE) for length in image.size], Image.Resampling.BILINEAR
    )


def _detail(image: Image.Image) -> np.ndarray:
    """A band-pass filter with local contrast normalisation, so that outlines count no more than texture."""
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
