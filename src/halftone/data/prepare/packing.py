"""Writing the format that `halftone.data.packed` reads."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from halftone.core.files import write_text
from halftone.data.corrections import Label
from halftone.data.packed import (
    INDEX_DTYPE,
    INFO_FILE,
    SPLITS,
    DatasetInfo,
    Files,
    Part,
    files_path,
    index_path,
    shard_path,
    targets_path,
)
from halftone.data.prepare.decoding import DecodedSamples
from halftone.data.prepare.records import content_id
from halftone.data.prepare.splits import Splits, related
from halftone.data.readers.samples import Sample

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


def by_part(splits: Splits, labels: Sequence[Label]) -> dict[Part, list[int]]:
    """The labelled rows of each split, and the unlabelled rows of all."""
    parts: dict[Part, list[int]] = {
        split: [row for row in rows if labels[row].names is not None] for split, rows in splits.items()
    }
    parts["unlabelled"] = sorted(row for rows in splits.values() for row in rows if labels[row].names is None)
    return parts


def _write_shards(folder: Path, decoded: DecodedSamples, splits: Splits, grows: bool) -> np.ndarray:
    """Returns the index of all rows, without labels. Those play no part, so labelling changes no shard."""
    index = np.zeros(len(decoded.samples), INDEX_DTYPE)
    spacing, shards = _images_a_shard(sum(map(len, splits.values()))), _ShardWriter(folder)
    try:
        for split, rows in splits.items():
            for row in rows:
                record = decoded.record(row, split)
                place = shards.write(record.content)
                index[row] = (-1, *place, len(record.content), record.height, record.width, record.encoding)
                if grows and int.from_bytes(decoded.digests[row][-4:]) % spacing == 0:
                    shards.end_shard()
    finally:
        shards.end_shard()
    return index


def pack(
    folder: Path,
    decoded: DecodedSamples,
    splits: Splits,
    labels: Sequence[Label],
    classes: list[str],
    families: Sequence[Hashable],
    multi_label: bool,
    grows: bool,
) -> DatasetInfo:
    """Data that `grows` gets small shards that end where the content says, so that a new image changes one.

    The caller saves the result last, so that half-written data is never taken for whole.
    """
    folder.mkdir(parents=True, exist_ok=True)
    # Unlinked rather than overwritten: they may be links into DVC's cache.
    for old in (
        folder / INFO_FILE,
        *folder.glob("*.files.json"),
        *folder.glob("*.bin"),
        *folder.glob("*.npy"),
    ):
        old.unlink(missing_ok=True)
    index, parts = _write_shards(folder, decoded, splits, grows), by_part(splits, labels)
    numbers = {name: number for number, name in enumerate(classes)}
    homes = {row: split for split, rows in splits.items() for row in rows}
    groups = _group_numbers(decoded.samples, families, splits)
    seen = {families[row] for row in (*parts["train"], *parts["val"])}
    digests: dict[Part, str] = {}
    for part, rows in parts.items():
        if part == "unlabelled" and not rows:
            continue
        digest = hashlib.sha256()
        targets = np.zeros((len(rows), len(classes) if multi_label else 0), bool)
        for position, row in enumerate(rows):
            found = [numbers[name] for name in labels[row].names or ()]
            if multi_label:
                targets[position, found] = True
            elif found:
                index["label"][row] = found[0]
            digest.update(
                homes[row].encode() if part == "unlabelled" else b"".join(n.to_bytes(4) for n in found)
            )
            digest.update(decoded.digests[row])
        digests[part] = digest.hexdigest()
        np.save(index_path(folder, part), index[rows])
        if multi_label and part != "unlabelled":
            np.save(targets_path(folder, part), targets)
        files = Files(
            names=[decoded.samples[row].name for row in rows],
            ids=[content_id(decoded.digests[row]) for row in rows],
            groups=[groups[row] for row in rows] if groups else None,
            leaked=_positions(part == "test" and families[row] in seen for row in rows),
            chosen=_positions(labels[row].chosen for row in rows),
            confirmed=_positions(labels[row].confirmed for row in rows),
            splits=[homes[row] for row in rows] if part == "unlabelled" else None,
        )
        write_text(files_path(folder, part), files.model_dump_json(exclude_none=True))

    # Sizes count the unlabelled images too, so that labelling changes no input size and no feature.
    train, packed = index[splits["train"] or list(homes)], index[list(homes)]
    short_sides, long_sides = np.sort([train["height"], train["width"]], axis=0)
    native_size = int(np.sort(short_sides)[len(short_sides) // 2])
    return DatasetInfo(
        classes=classes,
        images={split: len(parts[split]) for split in SPLITS},
        native_size=native_size,
        stored_size=decoded.storage.short_side,
        uniform=all((packed[side] == native_size).all() for side in ("height", "width")),
        digests={split: digests[split] for split in SPLITS},
        task="multi_label" if multi_label else "single_label",
        crop_loss=round(1 - float(np.mean(short_sides / long_sides)), 3),
        unpacks=decoded.storage.unpacks,
        value_range=decoded.storage.value_range,
        unlabelled=len(parts["unlabelled"]),
        unlabelled_digest=digests.get("unlabelled"),
    )


def _positions(flags: Iterable[bool]) -> list[int] | None:
    return [position for position, flag in enumerate(flags) if flag] or None
