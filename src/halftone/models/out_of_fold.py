"""A probe's `out_of_fold.safetensors`: each labelled image's answer from a head that never saw the image."""

import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from halftone.core.errors import HalftoneError
from halftone.core.files import write_bytes
from halftone.core.outputs import has_tensors
from halftone.core.versioned import Versioned
from halftone.models.model_card import OUT_OF_FOLD_FILE


class TrainingSizes(Versioned):
    """How many labels the heads learnt from."""

    # The probe itself.
    whole: int
    # The mean at each point of the learning curve, rising. The last is that of the heads that answered.
    curve: list[float]


@dataclass(frozen=True)
class OutOfFold:
    """Every array has a row for each image that is scored, in the order of the ids."""

    ids: np.ndarray
    # 0 for train, 1 for validation and 2 for test.
    splits: np.ndarray
    # Copies and related images share a number.
    groups: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray
    # Divided by the temperature of the head that gave them.
    logits: np.ndarray
    # Images × points of the learning curve × columns of `metrics.headline_parts`.
    curve: np.ndarray
    sizes: TrainingSizes

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """None for a model that has none."""
        path = folder / OUT_OF_FOLD_FILE
        if not has_tensors(path):
            return None
        try:
            with safe_open(path, "np") as file:
                sizes = TrainingSizes.parse(file.metadata()["sizes"], str(path))
                return cls(**{name: file.get_tensor(name) for name in _ARRAYS}, sizes=sizes)
        except (SafetensorError, KeyError, TypeError):
            raise HalftoneError(f"{path} is damaged") from None

    def save(self, folder: Path) -> None:
        arrays = {name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAYS}
        write_bytes(folder / OUT_OF_FOLD_FILE, save(arrays, {"sizes": json.dumps(self.sizes.content())}))

    def only(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAYS})


_ARRAYS = [field.name for field in fields(OutOfFold) if field.name != "sizes"]
