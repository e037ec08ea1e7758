"""Writing the format that `halftone.formats.packed` reads."""

import hashlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from halftone.formats.packed import INDEX_DTYPE, INFO_FILE, DatasetInfo, Split, index_path, shard_path
from halftone.ingest.decoding import DecodedSamples
from halftone.ingest.splits import Splits

SHARD_BYTES = 256_000_000


class _ShardWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shard = 0
        self._file: BinaryIO = shard_path(folder, 0).open("wb")

    def write(self, content: bytes) -> tuple[int, int]:
        """The shard and the offset that the content went to."""
        offset = self._file.tell()
        if offset and offset + len(content) > SHARD_BYTES:
            self.close()
            self._shard, offset = self._shard + 1, 0
            self._file = shard_path(self._folder, self._shard).open("wb")
        self._file.write(content)
        return self._shard, offset

    def close(self) -> None:
        self._file.close()


def pack(folder: Path, decoded: DecodedSamples, splits: Splits, classes: list[str]) -> DatasetInfo:
    """The description is removed first and written last, so half-written data is never taken for whole."""
    folder.mkdir(parents=True, exist_ok=True)
    # Unlinked rather than overwritten: they may be links into DVC's cache.
    for old in (folder / INFO_FILE, *folder.glob("images-*.bin"), *folder.glob("*.index.npy")):
        old.unlink(missing_ok=True)
    numbers = {name: number for number, name in enumerate(classes)}
    indexes: dict[Split, np.ndarray] = {}
    digests: dict[Split, str] = {}
    shards = _ShardWriter(folder)
    try:
        for split, rows in splits.items():
            index = indexes[split] = np.zeros(len(rows), INDEX_DTYPE)
            digest = hashlib.sha256()
            for position, row in enumerate(rows):
                label, record = numbers[decoded.samples[row].label], decoded.record(row, split)
                place = shards.write(record.content)
                index[position] = (
                    label,
                    *place,
                    len(record.content),
                    record.height,
                    record.width,
                    record.encoding,
                )
                digest.update(label.to_bytes(4) + decoded.digests[row])
            np.save(index_path(folder, split), index)
            digests[split] = digest.hexdigest()
    finally:
        shards.close()

    short_sides = np.sort(np.minimum(indexes["train"]["height"], indexes["train"]["width"]))
    native_size = int(short_sides[len(short_sides) // 2])
    info = DatasetInfo(
        classes=classes,
        images={split: len(rows) for split, rows in splits.items()},
        native_size=native_size,
        stored_size=decoded.storage.short_side,
        uniform=all(
            (index[side] == native_size).all() for index in indexes.values() for side in ("height", "width")
        ),
        digests=digests,
    )
    info.save(folder / INFO_FILE)
    return info
