"""Shares the computing of features among a machine's GPUs, or among Ray's workers."""

import os
from collections.abc import Iterator
from contextlib import nullcontext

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

_extractor: Extractor | None = None


def compute_features(
    view: FeatureView, splits: list[PackedSplit], keys: np.ndarray, runtime: RuntimeSettings
) -> Iterator[FeatureTable]:
    """The parts, and the batches within them, do not depend on who computes them."""
    parts, is_few = parts_of(splits, keys), len(keys) <= FEW_IMAGES
    on_ray = runtime.launcher == "ray" and not is_few
    available = runtime.workers if on_ray else _local_workers(runtime)
    runtime = runtime.model_copy(update={"workers": 1 if is_few else min(available, len(parts))})
    share = nullcontext() if on_ray else machine_share(runtime.own_device, available)
    with share, progress(view.title, len(keys)) as show:
        if on_ray or runtime.workers > 1:
            for table in (_on_ray if on_ray else _in_pool)(view, parts, runtime):
                show.add(len(table.keys))
                yield table
        else:
            yield from Extractor(view, runtime, pick_device(runtime.own_device)).tables(parts, show.add)


def _local_workers(runtime: RuntimeSettings) -> int:
    """A probe needs no second GPU, so a machine with fewer GPUs than workers uses those that it has."""
    if runtime.launcher == "ray":
        return 1
    if pick_device(runtime.device).type == "cpu":
        return runtime.workers
    first = int(runtime.device.partition(":")[2] or 0)
    return min(runtime.workers, torch.accelerator.device_count() - first)


def _on_ray(view: FeatureView, parts: list[Part], runtime: RuntimeSettings) -> Iterator[FeatureTable]:
    before_importing_ray(runtime.cluster)
    from halftone.features.ray_features import compute_on_ray

    return compute_on_ray(view, parts, runtime)


def _in_pool(view: FeatureView, parts: list[Part], runtime: RuntimeSettings) -> Iterator[FeatureTable]:
    threads = max(1, torch.get_num_threads() // runtime.workers)
    with Pool(runtime.workers, "feature") as pool:
        yield from pool.map(_table, ((view, runtime, threads, part.portable()) for part in parts))


def _table(view: FeatureView, runtime: RuntimeSettings, threads: int, part: Part) -> FeatureTable:
    """In a process of the pool, which builds one extractor, on the GPU of its rank."""
    global _extractor
    if _extractor is None:
        os.environ["LOCAL_WORLD_SIZE"] = str(runtime.workers)
        torch.set_num_threads(threads)
        _extractor = Extractor(view, runtime, pick_device(runtime.own_device, int(os.environ[RANK])))
    return next(_extractor.tables([part]))
