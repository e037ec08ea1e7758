"""An epoch's random choices. They depend on (seed, epoch, position) alone, so any step can be rebuilt."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from halftone.config.recipe import Augment

CROP_ATTEMPTS = 10
WIDEST_CROP = 4 / 3


class Stream(IntEnum):
    """Independent streams of random numbers. The missing numbers belong to distortions."""

    ORDER = 0
    FLIP = 1
    SHIFT = 2
    BOX = 3
    MIX = 5
    DROPOUT = 6
    RANDAUGMENT = 9


def generator(seed: int, stream: int, *counters: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, *counters])


def order(seed: int, epoch: int, count: int) -> np.ndarray:
    return generator(seed, Stream.ORDER, epoch).permutation(count)


def balanced_order(seed: int, epoch: int, shares: np.ndarray) -> np.ndarray:
    """Systematic sampling: each image comes as often as its share says, rounded up or down."""
    random, count = generator(seed, Stream.ORDER, epoch), len(shares)
    shuffled, points = random.permutation(count), (np.arange(count) + random.random()) / count
    chosen = np.searchsorted(np.cumsum(shares[shuffled])[:-1], points, side="right")
    return random.permutation(shuffled[chosen])


def flips(augment: Augment, seed: int, epoch: int, rows: np.ndarray) -> np.ndarray:
    if augment.flip == "alternating":
        return (generator(seed, Stream.FLIP, 0).integers(2, size=len(rows))[rows] + epoch) % 2
    return generator(seed, Stream.FLIP, epoch).integers(2 if augment.flip == "random" else 1, size=len(rows))


def shifts(padding: int, seed: int, epoch: int, count: int) -> np.ndarray:
    return generator(seed, Stream.SHIFT, epoch).integers(2 * padding + 1, size=(count, 2))


def boxes(min_area: float, seed: int, epoch: int, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Random resized crops as (left, top, right, bottom) in fractions of the image, by torchvision's rule."""
    random = generator(seed, Stream.BOX, epoch)
    aspects = widths / heights
    nearest = np.clip(aspects, 1 / WIDEST_CROP, WIDEST_CROP)
    sides = np.stack([np.minimum(nearest / aspects, 1), np.minimum(aspects / nearest, 1)], axis=1)
    left = np.arange(len(aspects))
    for _ in range(CROP_ATTEMPTS):
        area = random.uniform(min_area, 1, len(left))
        stretch = WIDEST_CROP ** random.uniform(-1, 1, len(left)) / aspects[left]
        tried = np.sqrt(np.stack([area * stretch, area / stretch], axis=1))
        fits = (tried <= 1).all(axis=1)
        sides[left[fits]] = tried[fits]
        left = left[~fits]
    corners = random.random(sides.shape) * (1 - sides)
    return np.concatenate([corners, corners + sides], axis=1).clip(0, 1).astype(np.float32)


def in_pixels(fractions: np.ndarray, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """From `boxes` to (left, top, width, height) in whole pixels."""
    sides = np.stack([widths, heights], axis=1)
    corners = np.minimum(fractions[:, :2] * sides, sides - 1).astype(np.int32)
    lengths = np.rint((fractions[:, 2:] - fractions[:, :2]) * sides).clip(1, sides - corners)
    return np.concatenate([corners, lengths], axis=1).astype(np.int32)


class Mix(NamedTuple):
    # The first image's share of the result, and so of the loss.
    weight: float
    # The other image's share inside the square patch, which for mixup is the whole image.
    blend: float
    top: int
    left: int
    side: int


def mix(augment: Augment, seed: int, step: int, size: int) -> Mix:
    random = generator(seed, Stream.MIX, step)
    if augment.mixup and not (augment.cutmix and random.random() < 0.5):
        weight = float(random.beta(augment.mixup, augment.mixup))
        return Mix(weight, 1 - weight, 0, 0, size)
    side = round(size * math.sqrt(1 - random.beta(augment.cutmix, augment.cutmix)))
    top, left = random.integers(size - side + 1, size=2).tolist()
    return Mix(1 - (side / size) ** 2, 1.0, top, left, side)
