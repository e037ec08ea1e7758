"""A model folder's `reference.safetensors`: what its training images look like, for telling strangers."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from halftone.core.errors import HalftoneError
from halftone.core.files import write_bytes
from halftone.core.versioned import Versioned

MOST_DISTANCES = 1999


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
