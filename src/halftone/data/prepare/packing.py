"""Writing the format that `halftone.data.packed` reads."""

import hashlib
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from halftone.core.files import write_text
from halftone.data.packed import (
    INDEX_DTYPE,
    INFO_FILE,
    SPLITS,
    DatasetInfo,
    Files,
    Split,
    files_path,
    index_path,
    shard_path,
    targets_path,
)
from halftone.data.prepare.decoding import DecodedSamples
from halftone.data.prepare.records import content_id
from halftone.data.readers.samples import Sample
from halftone.data.splits.assign import Splits, related

SHARD_BYTES = 256_000_000
# On average. DVC pushes a changed shard whole, but is slow with very many files.
FEWEST_IMAGES_A_SHARD, MOST_SHARDS = 4, 4000


class _ShardWriter:
    def __init__(self, folder: Path) -> None:
        self._folder, self._shard = folder, -1
        self._file: BinaryIO | None = None

    def write(self, content: bytes) -> tuple[int, int]:
        """The shard and the offset that the content went to."""
        if self._file and self._file.tell() + len(content) > SHARD_BYTES:
            self.end_shard()
        if self._file is None:
            self._shard += 1
            self._file = shard_path(self._folder, self._shard).open("wb")
        offset = self._file.tell()
        self._file.write(content)
        return self._shard, offset

    def end_shard(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def _images_a_shard(images: int) -> int:
    """A power of two, so that it seldom changes as a dataset grows."""
    return max(FEWEST_IMAGES_A_SHARD, 1 << (images // MOST_SHARDS).bit_length())


def _group_numbers(samples: Sequence[Sample], families: Sequence[Hashable], splits: Splits) -> dict[int, int]:
    """By row. An image with no group and no copy is a group by itself. Empty where all are."""
    rows = [row for split in reversed(SPLITS) for row in splits[split]]
    groups = list(related(samples, families, rows))
    return (
        {row: number for number, own in enumerate(groups) for row in own} if len(groups) < len(rows) else {}
    )


def pack(
    folder: Path,
    decoded: DecodedSamples,
    splits: Splits,
    classes: list[str],
    families: Sequence[Hashable],
    without_copies: list[Split],
    grows: bool,
) -> DatasetInfo:
    """Data that `grows` gets small shards that end where the content says, so that a new image changes one.

    The description is removed first and written last, so half-written data is never taken for whole.
    """
    folder.mkdir(parents=True, exist_ok=True)
    # Unlinked rather than overwritten: they may be links into DVC's cache.
    for old in (folder / INFO_FILE, *folder.glob("images-*.bin"), *folder.glob("*.npy")):
        old.unlink(missing_ok=True)
    numbers = {name: number for number, name in enumerate(classes)}
    multi_label = decoded.samples[0].tags is not None
    spacing = _images_a_shard(sum(map(len, splits.values())))
    indexes: dict[Split, np.ndarray] = {}
    digests: dict[Split, str] = {}
    groups = _group_numbers(decoded.samples, families, splits)
    seen = {families[row] for row in (*splits["train"], *splits["val"])}
    leaked = [position for position, row in enumerate(splits["test"]) if families[row] in seen]
    shards = _ShardWriter(folder)
    try:
        for split, rows in splits.items():
            index = indexes[split] = np.zeros(len(rows), INDEX_DTYPE)
            targets = np.zeros((len(rows), len(classes) * multi_label), bool)
            digest = hashlib.sha256()
            for position, row in enumerate(rows):
                labels, record = (
                    [numbers[name] for name in decoded.samples[row].labels],
                    decoded.record(row, split),
                )
                place, size = shards.write(record.content), (len(record.content), record.height, record.width)
                index[position] = (-1 if multi_label else labels[0], *place, *size, record.encoding)
                if multi_label:
                    targets[position, labels] = True
                digest.update(b"".join(label.to_bytes(4) for label in labels) + decoded.digests[row])
                if grows and int.from_bytes(decoded.digests[row][-4:]) % spacing == 0:
                    shards.end_shard()
            np.save(index_path(folder, split), index)
            if multi_label:
                np.save(targets_path(folder, split), targets)
            files = Files(
                names=[decoded.samples[row].name for row in rows],
                ids=[content_id(decoded.digests[row]) for row in rows],
                groups=[groups[row] for row in rows] if groups else None,
                leaked=leaked if leaked and split == "test" else None,
            )
            write_text(files_path(folder, split), files.model_dump_json(exclude_none=True))
            digests[split] = digest.hexdigest()
    finally:
        shards.end_shard()

    short_sides, long_sides = np.sort([indexes["train"]["height"], indexes["train"]["width"]], axis=0)
    native_size = int(np.sort(short_sides)[len(short_sides) // 2])
    info = DatasetInfo(
        classes=classes,
        images={split: len(rows) for split, rows in splits.items()},
        native_size=native_size,
        stored_size=decoded.storage.short_side,
        uniform=all(
            (index[side] == native_size).all() for index in indexes.values() for side in ("height", "width")
        ),
        digests=digests,
        task="multi_label" if multi_label else "single_label",
        crop_loss=round(1 - float(np.mean(short_sides / long_sides)), 3),
        unpacks=decoded.storage.unpacks,
        value_range=decoded.storage.value_range,
        without_copies=without_copies,
    )
    info.save(folder / INFO_FILE)
    return info
