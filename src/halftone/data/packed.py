"""Prepared data: for each split, an index and shards of image records laid end to end."""

import io
import os
import weakref
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from halftone.core.errors import HalftoneError
from halftone.core.files import json_sha256
from halftone.core.versioned import Versioned
from halftone.data.images.decode import decode_stored, shrink
from halftone.data.images.pixel_cache import PixelCache

PREPARED_DIR = Path("data/prepared")
INFO_FILE = "dataset.json"
_MOST_OPEN_SHARDS = 64

Split = Literal["train", "val", "test"]
Task = Literal["single_label", "multi_label"]
# Between the labels of one image, in a table's cell.
TAG_SEPARATOR = ";"
# In a correction, where an empty cell would drop the file.
NO_LABELS = "[]"
SPLITS: tuple[Split, ...] = ("train", "val", "test")
# A split holds labelled images only. Each unlabelled image has a split too, which it joins with its label.
Part = Literal[Split, "unlabelled"]
PARTS: tuple[Part, ...] = (*SPLITS, "unlabelled")


class Encoding(IntEnum):
    RAW = 0  # height × width × 3 bytes
    JPEG = 1
    PNG = 2
    ORIGINAL = 3  # the user's file, yet to be turned upright and shrunk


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
    VERSION = 3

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
    # For multi-label data, the index's labels are -1 and `targets` holds them.
    task: Task = "single_label"
    # The mean share of a training image that its central square leaves out.
    crop_loss: float = 0.0
    # Small enough for each machine to keep its pixels decoded.
    unpacks: bool = False
    # The splits that were cut here so that none of their images has an altered copy in another.
    without_copies: list[Split] = Field(default_factory=list)
    # The values of deep images that became black and white.
    value_range: tuple[float, float] | None = None
    # How many images have no label, and the SHA-256 of their splits and pixels. `digest` leaves them out.
    unlabelled: int = 0
    unlabelled_digest: str | None = None
    # Where there are too few labels to train and test a model: why, and what to do.
    needs_labels: str | None = None

    def require_labels(self) -> None:
        if self.needs_labels:
            raise HalftoneError(self.needs_labels)

    @property
    def digest(self) -> str:
        return json_sha256([self.classes, self.digests])[:16]


def index_path(folder: Path, split: Part) -> Path:
    return folder / f"{split}.index.npy"


def shard_path(folder: Path, shard: int) -> Path:
    return folder / f"images-{shard:05d}.bin"


class Files(BaseModel):
    """Which file each row of a split came from."""

    names: list[str]
    # The start of the SHA-256 of its pixels, which survives renaming.
    ids: list[str]
    # A number that the images of one group or family of copies share, over all splits.
    groups: list[int] | None = None
    # In a published test split, the rows that have a copy in train or validation.
    leaked: list[int] | None = None
    # The rows that a model picked for labelling, and those whose label a person has checked.
    chosen: list[int] | None = None
    confirmed: list[int] | None = None
    # Of unlabelled images: the split that each joins when it gets a label.
    splits: list[Split] | None = None


def files_path(folder: Path, split: Part) -> Path:
    return folder / f"{split}.files.json"


def targets_path(folder: Path, split: Part) -> Path:
    return folder / f"{split}.targets.npy"


def names_of(target: np.ndarray, classes: list[str]) -> list[str]:
    """The classes in one image's target or answer."""
    return [classes[label] for label in (np.flatnonzero(target) if target.ndim else [int(target)])]


class PackedSplit:
    """Random access to one split, safe from several threads. Reads map nothing, so memory stays flat."""

    def __init__(self, folder: Path, split: Part) -> None:
        self.info = DatasetInfo.load(folder / INFO_FILE)
        is_stored = split != "unlabelled" or self.info.unlabelled
        self.index: np.ndarray = np.load(index_path(folder, split)) if is_stored else np.zeros(0, INDEX_DTYPE)
        self.labels = self.index["label"].astype(np.int64)
        self._folder, self._split = folder.resolve(), split
        self._unpacked = PixelCache(self.info.value_range) if self.info.unpacks else None
        self._records: list[bytes] | None = None
        shards = np.unique(self.index["shard"]).tolist()
        self._paths = {shard: str(shard_path(self._folder, shard)) for shard in shards}
        # Windows has no pread, and many small shards would use up the process's files.
        keeps_open = hasattr(os, "pread") and len(shards) <= _MOST_OPEN_SHARDS
        self._open = {shard: os.open(path, os.O_RDONLY) for shard, path in self._paths.items() if keeps_open}
        for descriptor in self._open.values():
            weakref.finalize(self, os.close, descriptor)

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def files(self) -> Files:
        """Version 1 did not keep them, so its rows go by their numbers."""
        if (path := files_path(self._folder, self._split)).is_file():
            return Files.model_validate_json(path.read_bytes())
        return Files(names=[f"{self._split} image {row}" for row in range(len(self))], ids=[""] * len(self))

    @cached_property
    def targets(self) -> np.ndarray:
        """`labels`, or for multi-label data, images × classes: whether each label applies."""
        if self.info.task == "single_label":
            return self.labels
        if self._split == "unlabelled":
            return np.zeros((len(self), len(self.info.classes)), bool)
        return np.load(targets_path(self._folder, self._split))

    @property
    def splits(self) -> np.ndarray:
        """Each row's split, which an unlabelled image has too."""
        return np.array(self.files.splits) if self.files.splits else np.full(len(self), self._split)

    @property
    def chosen(self) -> np.ndarray:
        """Whether a model picked each image for labelling. Those are the hard ones: never score on them."""
        return np.isin(np.arange(len(self)), self.files.chosen or [])

    @property
    def confirmed(self) -> np.ndarray:
        """Whether a person has checked each image's label."""
        return np.isin(np.arange(len(self)), self.files.confirmed or [])

    @property
    def groups(self) -> list[int] | None:
        """None where no two of this split's images belong together."""
        groups = self.files.groups
        return groups if groups and len(set(groups)) < len(groups) else None

    def leave_out(self, rows: list[int]) -> None:
        """The later rows move up."""
        kept, files = np.delete(np.arange(len(self)), rows), self.files
        chosen, confirmed = self.chosen[kept], self.confirmed[kept]
        self.targets, self.index, self.labels = self.targets[kept], self.index[kept], self.labels[kept]
        self.files = Files(
            names=[files.names[row] for row in kept],
            ids=[files.ids[row] for row in kept],
            groups=files.groups and [files.groups[row] for row in kept],
            chosen=np.flatnonzero(chosen).tolist(),
            confirmed=np.flatnonzero(confirmed).tolist(),
            splits=files.splits and [files.splits[row] for row in kept],
        )
        if self._split != "unlabelled":
            self.info.images[self._split] = len(kept)

    def extend(self, other: "PackedSplit", targets: np.ndarray) -> None:
        """Appends the images of another part, with `targets` as their labels."""
        names, ids = self.files.names + other.files.names, self.files.ids + other.files.ids
        self.targets, self.files = np.concatenate([self.targets, targets]), Files(names=names, ids=ids)
        self.index, self._paths = np.concatenate([self.index, other.index]), self._paths | other._paths
        self.labels = self.targets if self.targets.ndim == 1 else self.index["label"].astype(np.int64)

    def part(self, rows: Sequence[int] | np.ndarray, with_records: bool = False) -> Self:
        """The images of some rows, small enough to send to another process.

        `with_records` carries their bytes too, for a machine that does not see this one's disk.
        """
        part = object.__new__(type(self))
        part.info, part.index, part._open = self.info, self.index[rows], {}
        part._paths = {shard: self._paths[shard] for shard in part.index["shard"].tolist()}
        part._unpacked = None if with_records else self._unpacked
        part._records = [self.record(row) for row in rows] if with_records or self._records else None
        if part._unpacked:
            part.files = Files(names=[], ids=[self.files.ids[row] for row in rows])
        return part

    def label_names(self) -> list[list[str]]:
        if self._split == "unlabelled":
            return [[] for _ in range(len(self))]
        return [names_of(target, self.info.classes) for target in self.targets]

    def pixels(self, row: int) -> np.ndarray:
        """The stored picture, height × width × 3."""
        *_, height, width, encoding = self.index[row].item()
        if encoding == Encoding.RAW:
            return np.frombuffer(self.record(row), np.uint8).reshape(height, width, 3)
        if self._unpacked is None:
            return np.asarray(self._decoded(row))
        pixels = self._unpacked.get(self.files.ids[row], height, width)
        if pixels is None:
            self._unpacked.put(self.files.ids[row], pixels := np.asarray(self._decoded(row)))
        return pixels

    def image(self, row: int) -> Image.Image:
        """The stored picture."""
        if self._unpacked or self.index["encoding"][row] == Encoding.RAW:
            return Image.fromarray(self.pixels(row))
        return self._decoded(row)

    def _decoded(self, row: int) -> Image.Image:
        encoding = int(self.index["encoding"][row])
        if encoding == Encoding.ORIGINAL:
            return Image.fromarray(shrink(decode_stored(self.record(row)), self.info.stored_size))
        image = Image.open(io.BytesIO(self.record(row)), formats=[Encoding(encoding).name])
        return image if image.mode == "RGB" else image.convert("RGB")

    def record(self, row: int) -> bytes:
        if self._records:
            return self._records[row]
        _, shard, offset, length, *_ = self.index[row].item()
        if shard in self._open:
            return os.pread(self._open[shard], length, offset)
        with io.FileIO(self._paths[shard]) as file:
            file.seek(offset)
            return file.read(length)


def unlabelled_training(folder: Path) -> PackedSplit:
    """The unlabelled images that a model may learn from. The others are for validation and test."""
    images = PackedSplit(folder, "unlabelled")
    images.leave_out(np.flatnonzero(images.splits != "train").tolist())
    return images
