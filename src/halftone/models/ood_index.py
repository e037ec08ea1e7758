"""A model folder's `reference.safetensors`: for telling out-of-distribution images from familiar ones.

An image is as unfamiliar as its cosine distance to a near training image (Sun et al., 2022).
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
from halftone.models.model_card import REFERENCE_FILE

MOST_DISTANCES = 1999
# With the nearest alone, one odd training image would vouch for everything like it.
NEIGHBOUR = 5
ROWS_AT_A_TIME = 1024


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
    centre: np.ndarray
    # Training images × features, as int8: only each row's direction from the centre counts.
    directions: np.ndarray
    usual: OodThresholds

    @classmethod
    def fit(cls, train: np.ndarray, val: np.ndarray) -> Self:
        """From the features of training and validation images."""
        centre = train.mean(0)
        offsets = train - centre
        directions = np.rint(127 * offsets / np.abs(offsets).max(1, keepdims=True).clip(1e-12))
        index = cls(centre, directions.astype(np.int8), OodThresholds(rising=[]))
        return replace(index, usual=OodThresholds.of(index.distances(val)))

    def distances(self, features: np.ndarray) -> np.ndarray:
        place = max(0, len(self.directions) - NEIGHBOUR)
        blocks = np.split(features, range(ROWS_AT_A_TIME, len(features), ROWS_AT_A_TIME))
        cosines = (_unit(block - self.centre) @ self.unit_directions.T for block in blocks)
        return np.concatenate([1 - np.partition(block, place)[:, place] for block in cosines])

    @cached_property
    def unit_directions(self) -> np.ndarray:
        return _unit(self.directions.astype(np.float32))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "np") as file:
                usual = OodThresholds.parse(file.metadata()["usual"], str(path))
                return cls(file.get_tensor("centre"), file.get_tensor("directions"), usual)
        except (SafetensorError, KeyError, TypeError):
            raise HalftoneError(f"{path} is damaged") from None

    def save(self, path: Path) -> None:
        tensors = {"centre": self.centre, "directions": self.directions}
        write_bytes(path, save(tensors, {"usual": json.dumps(self.usual.content())}))


def load_ood_index(folder: Path) -> OodIndex | None:
    """DVC has no optional outputs, so a model without an index may have an empty file in its place."""
    path = folder / REFERENCE_FILE
    return OodIndex.load(path) if path.is_file() and path.stat().st_size else None


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
