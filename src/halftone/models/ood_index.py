"""A model folder's `reference.safetensors`, for telling out-of-distribution images from familiar ones.

An image's distance adds two cosine distances between centred features. One is to the fifth nearest training
image (Sun et al., 2022). The other is to the nearest class's mean, after damping the directions in which
images of one class differ most, such as pose and background. Format version 1 has only the first.
"""

import json
import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from halftone.core.errors import HalftoneError
from halftone.core.files import write_bytes
from halftone.core.outputs import has_tensors
from halftone.core.versioned import Versioned
from halftone.models.held_out import TENSOR_NAME, HeldOutAnswers
from halftone.models.model_card import REFERENCE_FILE

FORMAT_VERSION = 2
MOST_DISTANCES = 1999
# With the nearest alone, one odd training image would vouch for everything like it.
NEIGHBOUR = 5
MOST_AXES = 128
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
    """Matrices are int8 or float16, to keep exports small."""

    usual: OodThresholds
    centre: np.ndarray  # (features,)
    # Training images × columns of `basis`, or × features where there is none. Only directions count.
    directions: np.ndarray
    basis: np.ndarray | None = None  # (features, axes)
    # Each axis's length says how much of it is removed.
    damping: np.ndarray | None = None  # (features, axes)
    means: np.ndarray | None = None  # (classes, features), damped
    # Of the distance to a mean, so that both distances vary equally on validation.
    weight: np.ndarray | None = None  # (1,)

    @classmethod
    def fit(cls, train: np.ndarray, flags: np.ndarray, val: np.ndarray) -> Self:
        """From training images' features and their classes (images × classes), and validation features."""
        members = _members(flags)
        shares = (members / members.sum(0)).T.astype(np.float32)
        centre = (shares @ train).mean(0)
        points = _unit(train - centre)
        basis = _principal_axes(points)[1]
        along = points @ basis
        directions = np.rint(127 * along / np.abs(along).max(1, keepdims=True).clip(1e-12)).astype(np.int8)

        means = shares @ points
        offsets = points - means[np.where(members, points @ _unit(means).T, -np.inf).argmax(1)]
        squares, axes = _principal_axes(offsets)
        floor = SHRINKAGE * np.square(offsets).sum() + 1e-9
        damping = axes * np.sqrt(1 - np.sqrt(floor / (squares + floor)))
        matrices = (matrix.astype(np.float16) for matrix in (basis, damping, _damped(means, damping)))
        index = cls(OodThresholds(rising=[]), centre, directions, *matrices)

        to_neighbour, to_mean = index._parts(val)
        weight = np.array([to_neighbour.std() / to_mean.std() if to_mean.std() > 1e-6 else 1], np.float32)
        return replace(index, weight=weight, usual=OodThresholds.of(to_neighbour + weight * to_mean))

    @property
    def neighbour(self) -> int:
        return min(NEIGHBOUR, len(self.directions))

    @property
    def tensors(self) -> dict[str, np.ndarray]:
        return {name: value for name in _TENSORS if (value := getattr(self, name)) is not None}

    def distances(self, features: np.ndarray) -> np.ndarray:
        to_neighbour, to_mean = self._parts(features)
        return to_neighbour if self.weight is None else to_neighbour + self.weight * to_mean

    def save(self, path: Path, held_out: HeldOutAnswers) -> None:
        tensors = {name: np.ascontiguousarray(value) for name, value in self.tensors.items()}
        # Tensors, since safetensors writes several keys of metadata in a random order.
        tensors[TENSOR_NAME] = np.frombuffer(json.dumps(held_out.content()).encode(), np.uint8)
        tensors["format_version"] = np.array([FORMAT_VERSION])
        write_bytes(path, save(tensors, {"usual": json.dumps(self.usual.content())}))

    def _parts(self, features: np.ndarray) -> np.ndarray:
        """2 × images: the distances to the neighbour, and to the nearest mean."""
        floats, parts = self._in_float32, np.zeros((2, len(features)), np.float32)
        for start in range(0, len(features), ROWS_AT_A_TIME):
            rows = slice(start, start + ROWS_AT_A_TIME)
            points = _unit(features[rows] - self.centre)
            cosines = (points if self.basis is None else points @ floats["basis"]) @ floats["directions"].T
            parts[0, rows] = 1 - np.partition(cosines, -self.neighbour)[:, -self.neighbour]
            if self.means is not None:
                parts[1, rows] = 1 - (_unit(_damped(points, floats["damping"])) @ floats["means"].T).max(1)
        return parts

    @cached_property
    def _in_float32(self) -> dict[str, np.ndarray]:
        floats = {name: value.astype(np.float32) for name, value in self.tensors.items()}
        return floats | {name: _unit(floats[name]) for name in ("directions", "means") if name in floats}


_TENSORS = [field.name for field in fields(OodIndex) if field.name != "usual"]


def load_ood_index(folder: Path) -> OodIndex | None:
    """None for a snapshot, or a model that was trained without validation images."""
    path = folder / REFERENCE_FILE
    if not has_tensors(path):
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
        return OodIndex(usual, **{name: tensors[name] for name in _TENSORS if name in tensors})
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


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest sums of squares (axes,) and their axes (features, axes)."""
    is_wide = len(rows) < rows.shape[1]  # then the rows' Gram matrix is the smaller one
    squares, axes = np.linalg.eigh((rows @ rows.T if is_wide else rows.T @ rows).astype(np.float64))
    count = np.clip((squares > 1e-6 * squares[-1]).sum(), 1, MOST_AXES)
    squares, axes = squares[-count:].clip(0), axes[:, -count:]
    return squares, _unit(axes.T @ rows).T if is_wide else axes


def _damped(points: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return points - points @ axes @ axes.T


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
