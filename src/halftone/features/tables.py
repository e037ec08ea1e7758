"""`data/features`: tables of a backbone's features, and for each run a list of the tables that it uses."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from halftone.core.errors import HalftoneError
from halftone.core.files import write_bytes
from halftone.core.versioned import Versioned
from halftone.data.packed import PackedSplit
from halftone.models.training_record import Hardware

FEATURES_DIR = Path("data/features")
TABLES_DIR = FEATURES_DIR / "tables"
AUDIT_TABLES = FEATURES_DIR / "audit.json"


def tables_of(run: str) -> Path:
    return FEATURES_DIR / "runs" / f"{run}.json"


class TableList(Versioned):
    """The first table has every image, as evaluation sees it. Any others have augmented training images."""

    tables: list[str]

    def paths(self) -> list[Path]:
        return [TABLES_DIR / f"{name}.safetensors" for name in self.tables]


class Extraction(Versioned):
    """How features were computed."""

    hardware: Hardware
    images: int
    seconds: float
    peak_memory_mb: float
    # What `precision: auto` became.
    precision: str | None = None

    @classmethod
    def of_table(cls, path: Path) -> Self:
        with _opened(path) as file:
            return cls.parse(file.metadata()["extraction"], str(path))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "np") as file:
            yield file
    except (OSError, SafetensorError):
        raise HalftoneError(f"{path} is missing or damaged: `dvc repro -f -s features` makes it") from None


def image_keys(split: PackedSplit) -> np.ndarray:
    """From each image's content id and its encoding, since storing it as a JPEG changes its pixels."""
    if not all(split.files.ids):
        raise HalftoneError("data/prepared is from an earlier release and has no image ids: run `dvc repro`")
    return np.array([int(text, 16) for text in split.files.ids], np.uint64) ^ split.index["encoding"]


@dataclass(frozen=True)
class FeatureTable:
    keys: np.ndarray  # (images,), sorted
    features: np.ndarray  # (images, features), float32 or float16
    extraction: Extraction

    @classmethod
    def load(cls, path: Path) -> Self:
        with _opened(path) as file:
            return cls(file.get_tensor("keys"), file.get_tensor("features"), Extraction.of_table(path))

    def save(self, path: Path) -> None:
        tensors = {"keys": self.keys, "features": self.features}
        write_bytes(path, save(tensors, {"extraction": json.dumps(self.extraction.content())}))

    def of(self, split: PackedSplit) -> np.ndarray:
        """In the split's order, as float32."""
        keys = image_keys(split)
        if not np.isin(keys, self.keys).all():
            raise HalftoneError(f"{FEATURES_DIR} is for other images than data/prepared: run `dvc repro`")
        return self.features[np.searchsorted(self.keys, keys)].astype(np.float32)
