"""Gathers a table from what is already computed, and computes the rest."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.core.files import scratch_dir
from halftone.data.packed import PackedSplit
from halftone.features.tables import FeatureTable, image_keys
from halftone.features.views import FeatureView


def update_table(
    path: Path,
    view: FeatureView,
    splits: list[PackedSplit],
    compute: Callable[[np.ndarray], Iterator[FeatureTable]],
) -> None:
    """`path` may hold an earlier version of the data, as a colleague pulled it. `compute` takes keys."""
    keys, spare = (
        np.unique(np.concatenate(list(map(image_keys, splits)))),
        scratch_dir() / "features" / view.name,
    )
    missing, parts = np.ones(len(keys), bool), list[tuple[np.ndarray, FeatureTable]]()

    def take(table: FeatureTable) -> None:
        if (wanted := np.isin(table.keys, keys[missing])).any():
            places = np.searchsorted(keys, table.keys[wanted])
            missing[places] = False
            parts.append((places, FeatureTable(table.keys[wanted], table.features[wanted], table.extraction)))

    for file in (path, *sorted(spare.glob("*.safetensors"))):
        with suppress(HalftoneError):  # what is damaged is computed again
            take(FeatureTable.load(file))
    total = int(missing.sum())
    print(f"Features of {view.network.model}: {len(keys) - total:,} known, {total:,} to compute", flush=True)
    started = time.perf_counter()
    for table in compute(keys[missing]) if total else ():
        table.save(spare / f"{uuid.uuid4().hex}.safetensors")
        take(table)
        done = total - int(missing.sum())
        print(f"  {done:,} of {total:,}, {done / (time.perf_counter() - started):,.0f} img/s", flush=True)

    features = np.empty((len(keys), parts[0][1].features.shape[1]), parts[0][1].features.dtype)
    for places, table in parts:
        features[places] = table.features
    # The longest run says most about the speed.
    extraction = max((table.extraction for _, table in parts), key=lambda one: one.images)
    FeatureTable(keys, features, extraction).save(path)
