"""Prepared data: for each split, an index and a few shards of image records laid end to end."""

import io
import os
import threading
import weakref
from enum import IntEnum
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from halftone.formats.versioned import Versioned

PREPARED_DIR = Path("data/prepared")
INFO_FILE = "dataset.json"

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


class Encoding(IntEnum):
    RAW = 0  # height × width × 3 bytes
    JPEG = 1
    PNG = 2


INDEX_DTYPE = np.dtype(
    [
        ("label", "<i4"),
        ("shard", "<i4"),
        ("offset", "<i8"),
        ("length", "<i8"),
        ("height", "<i4"),
        ("width", "<i4"),
        ("encoding", "u1"),
    ]
)


class DatasetInfo(Versioned):
    classes: list[str]
    images: dict[Split, int]
    # The training images' median short side, as stored. Recipes shrink to it.
    native_size: int
    # Longer short sides were shrunk to this.
    stored_size: int
    # Every image is a square of native_size.
    uniform: bool
    # SHA-256 of each split's labels and source pixels, in order.
    digests: dict[Split, str]


def index_path(folder: Path, split: Split) -> Path:
    return folder / f"{split}.index.npy"


def shard_path(folder: Path, shard: int) -> Path:
    return folder / f"images-{shard:05d}.bin"


class _Shard:
    def __init__(self, path: Path) -> None:
        self._file, self._lock = path.open("rb", buffering=0), threading.Lock()
        weakref.finalize(self, self._file.close)

    def read(self, offset: int, length: int) -> bytes:
        if hasattr(os, "pread"):
            return os.pread(self._file.fileno(), length, offset)
        with self._lock:  # Windows
            self._file.seek(offset)
            return self._file.read(length)


class PackedSplit:
    """Random access to one split, safe from several threads. Reads map nothing, so memory stays flat."""

    def __init__(self, folder: Path, split: Split) -> None:
        self.info = DatasetInfo.load(folder / INFO_FILE)
        self.index: np.ndarray = np.load(index_path(folder, split))
        self.labels = self.index["label"].astype(np.int64)
        self._shards = {
            shard: _Shard(shard_path(folder, shard)) for shard in np.unique(self.index["shard"]).tolist()
        }

    def __len__(self) -> int:
        return len(self.index)

    def pixels(self, row: int, reduce: float = 1.0) -> np.ndarray:
        """The stored picture, height × width × 3."""
        _, shard, offset, length, height, width, encoding = self.index[row].item()
        if encoding != Encoding.RAW:
            return np.asarray(self.image(row, reduce))
        return np.frombuffer(self._shards[shard].read(offset, length), np.uint8).reshape(height, width, 3)

    def image(self, row: int, reduce: float = 1.0) -> Image.Image:
        """The stored picture. A JPEG is decoded at 1/2, 1/4 or 1/8 size where `reduce` is that large."""
        _, shard, offset, length, height, width, encoding = self.index[row].item()
        record = self._shards[shard].read(offset, length)
        if encoding == Encoding.RAW:
            return Image.frombytes("RGB", (width, height), record)
        image = Image.open(io.BytesIO(record), formats=[Encoding(encoding).name])
        if reduce >= 2:
            image.draft("RGB", (max(1, int(width / reduce)), max(1, int(height / reduce))))
        return image if image.mode == "RGB" else image.convert("RGB")
