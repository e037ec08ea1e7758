"""Gathers a table from what is already computed, and computes the rest."""

import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.core.files import scratch_dir
from halftone.data.packed import PackedSplit
from halftone.features.tables import FeatureTable, image_keys


def update_table(
    path: Path,
    name: str,
    title: str,
    splits: list[PackedSplit],
    compute: Callable[[np.ndarray], Iterable[FeatureTable]],
) -> None:
    """Makes `path` the table of exactly these images. `compute` gets the keys of those that are not known.

    Known are the images in `path`, which a colleague may have computed, and all that this machine ever
    computed under `name`.
    """
    keys = np.unique(np.concatenate([image_keys(split) for split in splits]))
    cache, missing = scratch_dir() / "features" / name, np.ones(len(keys), bool)
    parts = list[FeatureTable]()

    def take(table: FeatureTable) -> None:
        if (wanted := np.isin(table.keys, keys[missing])).any():
            parts.append(FeatureTable(table.keys[wanted], table.features[wanted], table.extraction))
            missing[np.searchsorted(keys, parts[-1].keys)] = False

    for file in (path, *sorted(cache.glob("*.safetensors"))):
        with suppress(HalftoneError):  # what is damaged is computed again
            take(FeatureTable.load(file))
        if not missing.any():
            break
    total = int(missing.sum())
    print(f"{title}: {len(keys) - total:,} known, {total:,} to compute", flush=True)
    for table in compute(keys[missing]) if total else ():
        table.save(cache / f"{uuid.uuid4().hex}.safetensors")
        take(table)

    features = np.empty((len(keys), parts[0].features.shape[1]), parts[0].features.dtype)
    for part in parts:
        features[np.searchsorted(keys, part.keys)] = part.features
    # The longest run says most about the speed.
    extraction = max((part.extraction for part in parts), key=lambda one: one.images)
    FeatureTable(keys, features, extraction).save(path)
