"""Shares the computing of features among a machine's GPUs, or among Ray's workers."""

import os
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import torch

from halftone.config.runtime import RuntimeSettings
from halftone.core.cluster.ray_setup import before_importing_ray
from halftone.core.device.select import pick_device
from halftone.core.device.sharing import machine_share
from halftone.core.pool import RANK, Pool
from halftone.core.progress import progress
from halftone.data.packed import PackedSplit
from halftone.features.extract import Extractor, Part, parts_of
from halftone.features.tables import FeatureTable
from halftone.features.views import FeatureView

# For no more than these, starting other workers would take longer than the work.
FEW_IMAGES = 32


def compute_features(
    view: FeatureView, splits: list[PackedSplit], keys: np.ndarray, runtime: RuntimeSettings
) -> Iterator[FeatureTable]:
    """The parts, and the batches within them, do not depend on who computes them."""
    parts, done = parts_of(splits, keys), 0
    workers = min(runtime.workers, len(parts)) if len(keys) > FEW_IMAGES else 1

    def advance(images: int) -> None:
        nonlocal done
        show(done := done + images)

    with progress(view.title, len(keys)) as show:
        if runtime.launcher == "ray" and len(keys) > FEW_IMAGES:
            before_importing_ray(runtime.cluster)
            from halftone.features.ray_features import compute_on_ray

            yield from _counted(
                compute_on_ray(view, parts, runtime.model_copy(update={"workers": workers})), advance
            )
            return
        available = _local_workers(runtime)
        with machine_share(runtime.own_device, available):
            if (workers := min(workers, available)) == 1:
                extractor = Extractor(view, runtime, pick_device(runtime.own_device))
                yield from extractor.tables(parts, advance)
                return
            threads = max(1, torch.get_num_threads() // workers)
            settings = (
                view.model_dump_json(),
                runtime.model_copy(update={"workers": workers}).model_dump_json(),
            )
            with Pool(workers, "feature") as pool:
                tasks = ((*settings, threads, part.portable()) for part in parts)
                yield from _counted(pool.map(_table, tasks), advance)


def _counted(tables: Iterator[FeatureTable], advance: Callable[[int], None]) -> Iterator[FeatureTable]:
    for table in tables:
        advance(len(table.keys))
        yield table


def _local_workers(runtime: RuntimeSettings) -> int:
    """A probe needs no second GPU, so a machine with fewer GPUs than workers uses those that it has."""
    if runtime.launcher == "ray":
        return 1
    if pick_device(runtime.device).type == "cpu":
        return runtime.workers
    first = int(runtime.device.partition(":")[2] or 0)
    return min(runtime.workers, torch.accelerator.device_count() - first)


def _table(view: str, runtime: str, threads: int, part: Part) -> FeatureTable:
    (table,) = _extractor(view, runtime, threads).tables([part])
    return table


@cache
def _extractor(view: str, runtime: str, threads: int) -> Extractor:
    """One for each process of the pool, on the GPU of its rank."""
    settings = RuntimeSettings.model_validate_json(runtime)
    os.environ["LOCAL_WORLD_SIZE"] = str(settings.workers)
    torch.set_num_threads(threads)
    device = pick_device(settings.own_device, int(os.environ[RANK]))
    return Extractor(FeatureView.model_validate_json(view), settings, device, workers=settings.workers)
