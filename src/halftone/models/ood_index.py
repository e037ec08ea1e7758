"""A model folder's `reference.safetensors`, for telling out-of-distribution images from familiar ones.

An image's features are centred and scaled to length 1. The directions in which images of one class differ
most, such as pose and background, are then damped. What is left is compared with the nearest class's mean,
by distance (a shrunk Mahalanobis distance; Lee et al., 2018) and by angle.
"""

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from halftone.core.errors import HalftoneError
from halftone.core.files import write_bytes
from halftone.core.versioned import Versioned
from halftone.models.held_out import TENSOR_NAME, HeldOutAnswers
from halftone.models.model_card import REFERENCE_FILE

FORMAT_VERSION = 2
MOST_DISTANCES = 1999
DAMPED_AXES = 128
# Added to each axis's variance, as a share of the whole variance within classes.
SHRINKAGE = 1 / 512
# For multi-label data, the commonest sets of labels count as classes too.
MOST_LABEL_SETS, FEWEST_IMAGES_A_SET = 64, 5
ROWS_AT_A_TIME = 1024
WEAK_FROM_SCRATCH = (
    "“Unknown” is weak for a small network trained from scratch, which accepts many out-of-distribution "
    "images; the probe recipe does far better."
)


class OodThresholds(Versioned):
    """How far validation images lie from the training images."""

    rising: list[float]
    # The share of real images that pass, unless the caller asks for another.
    pass_rate: float = 0.95

    @classmethod
    def of(cls, distances: np.ndarray) -> Self:
        count = min(len(distances), MOST_DISTANCES)
        places = np.ceil(np.arange(1, count + 1) * len(distances) / count).astype(int) - 1
        return cls(rising=np.sort(distances).astype(float)[places].round(6).tolist())

    def threshold(self, pass_rate: float | None = None) -> float:
        """The conformal quantile: a new image of the same kind passes with at least this probability."""
        pass_rate = self.pass_rate if pass_rate is None else pass_rate
        if not 0 < pass_rate <= 1:
            raise HalftoneError(
                f"the pass rate is a share above 0 and up to 1, such as 0.95 (got {pass_rate})"
            )
        rank = math.ceil(round((len(self.rising) + 1) * pass_rate, 9))
        # The margin covers the rounding above.
        return self.rising[min(rank, len(self.rising)) - 1] + 1e-6


@dataclass(frozen=True)
class OodIndex:
    """Its size does not grow with the number of training images."""

    centre: np.ndarray  # (features,)
    # Each axis's length says how much of it is removed. Both are float16, to keep exports small.
    axes: np.ndarray  # (features, axes)
    means: np.ndarray  # (classes, features), damped
    # Of the squared distance beside the cosine distance, so that both vary equally on validation.
    weight: np.ndarray  # (1,)
    usual: OodThresholds

    @classmethod
    def fit(cls, train: np.ndarray, flags: np.ndarray, val: np.ndarray) -> Self:
        """From training images' features and their classes (images × classes), and validation features."""
        members = _members(flags)
        shares = (members / members.sum(0)).T.astype(np.float32)
        centre = (shares @ train).mean(0)
        points = _unit(train - centre)
        means = shares @ points
        nearest = np.where(members, _squared_distances(points, means), np.inf).argmin(1)
        axes = _damping_axes(points - means[nearest]).astype(np.float16)
        means = _damped(means, axes).astype(np.float16)
        index = cls(centre, axes, means, np.ones(1, np.float32), OodThresholds(rising=[]))
        angles, squares = index._parts(val)
        weight = np.array([angles.std() / squares.std() if squares.std() > 1e-6 else 1], np.float32)
        return replace(index, weight=weight, usual=OodThresholds.of(angles + weight * squares))

    def distances(self, features: np.ndarray) -> np.ndarray:
        angles, squares = self._parts(features)
        return angles + self.weight * squares

    def save(self, path: Path, held_out: HeldOutAnswers) -> None:
        tensors = {name: np.ascontiguousarray(getattr(self, name)) for name in _TENSORS}
        # Tensors, since safetensors writes several keys of metadata in a random order.
        tensors[TENSOR_NAME] = np.frombuffer(json.dumps(held_out.content()).encode(), np.uint8)
        tensors["format_version"] = np.array([FORMAT_VERSION])
        write_bytes(path, save(tensors, {"usual": json.dumps(self.usual.content())}))

    def _parts(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each image's cosine distance and squared distance to the nearest mean."""
        (axes, means), angles, squares = self._in_float32, [], []
        for block in _blocks(features):
            points = _damped(_unit(block - self.centre), axes)
            angles.append(1 - (_unit(points) @ _unit(means).T).max(1))
            squares.append(_squared_distances(points, means).min(1))
        return np.concatenate(angles), np.concatenate(squares)

    @cached_property
    def _in_float32(self) -> tuple[np.ndarray, np.ndarray]:
        return self.axes.astype(np.float32), self.means.astype(np.float32)


_TENSORS = ("centre", "axes", "means", "weight")


@dataclass(frozen=True)
class NeighbourIndex:
    """Format version 1: the cosine distance to the fifth nearest training image."""

    centre: np.ndarray
    # Training images × features, as int8: only each row's direction from the centre counts.
    directions: np.ndarray
    usual: OodThresholds

    @property
    def neighbour(self) -> int:
        return min(5, len(self.directions))

    def distances(self, features: np.ndarray) -> np.ndarray:
        cosines = (_unit(block - self.centre) @ self._units.T for block in _blocks(features))
        return np.concatenate([1 - np.sort(block)[:, -self.neighbour] for block in cosines])

    @cached_property
    def _units(self) -> np.ndarray:
        return _unit(self.directions.astype(np.float32))


def load_ood_index(folder: Path) -> OodIndex | NeighbourIndex | None:
    """DVC has no optional outputs, so a model without an index may have an empty file in its place."""
    path = folder / REFERENCE_FILE
    if not path.is_file() or not path.stat().st_size:
        return None
    try:
        with safe_open(path, "np") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            usual = OodThresholds.parse(file.metadata()["usual"], str(path))
        (version,) = tensors.get("format_version", [1])
        if version > FORMAT_VERSION:
            raise HalftoneError(
                f"{path} has format version {version}, but this Halftone reads {FORMAT_VERSION}: upgrade it"
            )
        if version == 1:
            return NeighbourIndex(tensors["centre"], tensors["directions"], usual)
        return OodIndex(**{name: tensors[name] for name in _TENSORS}, usual=usual)
    except (SafetensorError, KeyError, TypeError):
        raise HalftoneError(f"{path} is damaged") from None


def _members(flags: np.ndarray) -> np.ndarray:
    """Images × groups that have an image: each class, "no label", and common sets of several labels."""
    _, which, counts = np.unique(np.packbits(flags, 1), axis=0, return_inverse=True, return_counts=True)
    which = which.ravel()
    common = [
        row
        for row in np.argsort(-counts, kind="stable")[:MOST_LABEL_SETS]
        if counts[row] >= FEWEST_IMAGES_A_SET
    ]
    sets = [which == row for row in common if (flags.sum(1) > 1).any()]
    members = np.column_stack([flags, ~flags.any(1), *sets])
    return members[:, members.any(0)]


def _damping_axes(offsets: np.ndarray) -> np.ndarray:
    """The principal axes of the images' offsets from their classes, scaled so that `_damped` whitens."""
    images, width = offsets.shape
    is_wide = images < width  # then the images' Gram matrix is the smaller one
    squares, axes = np.linalg.eigh(
        (offsets @ offsets.T if is_wide else offsets.T @ offsets).astype(np.float64)
    )
    floor = SHRINKAGE * squares.sum() + 1e-9
    squares, axes = squares[-DAMPED_AXES:].clip(0), axes[:, -DAMPED_AXES:]
    if is_wide:
        axes = _unit(axes.T @ offsets).T
    return axes * np.sqrt(1 - np.sqrt(floor / (squares + floor)))


def _damped(points: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return points - points @ axes @ axes.T


def _squared_distances(points: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.square(points).sum(1, keepdims=True) - 2 * points @ means.T + np.square(means).sum(1)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def _blocks(features: np.ndarray) -> list[np.ndarray]:
    return np.split(
        features.astype(np.float32, copy=False), range(ROWS_AT_A_TIME, len(features), ROWS_AT_A_TIME)
    )
