"""Writing the format that `halftone.data.packed` reads."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from itertools import chain, filterfalse
from pathlib import Path

import numpy as np

from halftone.core.files import write_text
from halftone.data import packed
from halftone.data.corrections import Label
from halftone.data.packed import INDEX_DTYPE, INFO_FILE, SPLITS, DatasetInfo, Files, Part
from halftone.data.prepare.conversion import content_id
from halftone.data.prepare.decoding import DecodedSamples
from halftone.data.prepare.splits import Splits, related
from halftone.data.readers.samples import Sample

SHARD_BYTES = 256_000_000
# On average. DVC pushes a changed shard whole, but is slow with very many files.
FEWEST_IMAGES_A_SHARD, MOST_SHARDS = 4, 4000


def _group_numbers(samples: Sequence[Sample], families: Sequence[Hashable], splits: Splits) -> dict[int, int]:
    """By row. An image with no group and no copy has a number to itself. Empty if that holds for all."""
    rows = [row for split in reversed(SPLITS) for row in splits[split]]
    if len(units := list(related(samples, families, rows))) == len(rows):
        return {}
    return {row: number for number, unit in enumerate(units) for row in unit}


def by_part(splits: Splits, is_labelled: Callable[[int], bool]) -> dict[Part, list[int]]:
    """The labelled rows of each split, and the unlabelled rows of all."""
    parts: dict[Part, list[int]] = {split: list(filter(is_labelled, rows)) for split, rows in splits.items()}
    return parts | {"unlabelled": sorted(filterfalse(is_labelled, chain(*splits.values())))}


def _write_shards(folder: Path, decoded: DecodedSamples, splits: Splits, grows: bool) -> np.ndarray:
    """Returns the index of all rows, without labels. Those play no part, so labelling changes no shard."""
    index = np.zeros(len(decoded.samples), INDEX_DTYPE)
    # Images a shard. A power of two, so that it seldom changes as a dataset grows.
    spacing = max(FEWEST_IMAGES_A_SHARD, 1 << (sum(map(len, splits.values())) // MOST_SHARDS).bit_length())
    shard, offset, ends_shard = -1, 0, True
    with ExitStack() as open_shard:
        for split, rows in splits.items():
            for row in rows:
                content, height, width, encoding, _ = decoded.record(row, split)
                if ends_shard or offset + len(content) > SHARD_BYTES:
                    open_shard.close()
                    shard, offset = shard + 1, 0
                    file = open_shard.enter_context(packed.shard_path(folder, shard).open("wb"))
                index[row] = -1, shard, offset, len(content), height, width, encoding
                offset += file.write(content)
                ends_shard = grows and int.from_bytes(decoded.digests[row][-4:]) % spacing == 0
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
    """Data that `grows` gets small shards, ended by the images' hashes, so that a new image changes only one.

    The caller saves the result last, so that half-written data is never taken for whole.
    """
    decoded.make_records(splits)
    folder.mkdir(parents=True, exist_ok=True)
    # Unlinked rather than overwritten: they may be links into DVC's cache.
    for old in (folder / INFO_FILE, *(f for f in folder.iterdir() if f.suffix in (".json", ".bin", ".npy"))):
        old.unlink(missing_ok=True)
    index = _write_shards(folder, decoded, splits, grows)
    parts = by_part(splits, lambda row: labels[row].names is not None)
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
            label = homes[row].encode() if part == "unlabelled" else b"".join(n.to_bytes(4) for n in found)
            digest.update(label + decoded.digests[row])
        digests[part] = digest.hexdigest()
        np.save(packed.index_path(folder, part), index[rows])
        if multi_label and part != "unlabelled":
            np.save(packed.targets_path(folder, part), targets)
        files = Files(
            names=[decoded.samples[row].name for row in rows],
            ids=[content_id(decoded.digests[row]) for row in rows],
            groups=[groups[row] for row in rows] if groups else None,
            leaked=_positions(part == "test" and families[row] in seen for row in rows),
            chosen=_positions(labels[row].chosen for row in rows),
            confirmed=_positions(labels[row].confirmed for row in rows),
            splits=[homes[row] for row in rows] if part == "unlabelled" else None,
        )
        write_text(packed.files_path(folder, part), files.model_dump_json(exclude_none=True))

    # Sizes count the unlabelled images too, so that labelling changes no input size and no feature.
    train, stored = index[splits["train"] or list(homes)], index[list(homes)]
    short_sides, long_sides = np.sort([train["height"], train["width"]], axis=0)
    native_size = int(np.sort(short_sides)[len(short_sides) // 2])
    return DatasetInfo(
        classes=classes,
        images={split: len(parts[split]) for split in SPLITS},
        native_size=native_size,
        stored_size=decoded.storage.short_side,
        uniform=all((stored[side] == native_size).all() for side in ("height", "width")),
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
