"""Computes features on Ray's workers. Each gets the backbone once, and then one part's images at a time."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
import torch
from ray.util import ActorPool

from halftone.config.runtime import RuntimeSettings
from halftone.core.cluster import ray_cluster
from halftone.core.device.select import pick_device
from halftone.core.errors import HalftoneError
from halftone.core.inputs import Inputs
from halftone.features.extract import Extractor, Part
from halftone.features.tables import FeatureTable
from halftone.features.views import FeatureView
from halftone.models.backbones.hub import with_backbone


@dataclass
class _Worker:
    view: FeatureView
    runtime: RuntimeSettings
    inputs: Inputs
    files: ray_cluster.Shipped
    threads: int

    def table(self, part: Part) -> FeatureTable:
        return next(self._extractor.tables([part]))

    @cached_property
    def _extractor(self) -> Extractor:
        """Built for the first part, since Ray would take an error in `__init__` for a dead worker."""
        torch.set_num_threads(self.threads)
        with TemporaryDirectory() as scratch:
            ray_cluster.unpack(self.files, Path(scratch))
            os.environ["DVC_ROOT"] = scratch  # so that nothing is cached on the node
            inputs = self.inputs.unpacked_in(Path(scratch))
            device = pick_device("cuda" if ray.get_gpu_ids() else "cpu")
            view = self.view.model_copy(update={"start_weights": inputs.first("start")})
            return Extractor(view, self.runtime, device, inputs["backbone"])


def compute_on_ray(view: FeatureView, parts: list[Part], runtime: RuntimeSettings) -> Iterator[FeatureTable]:
    with ray_cluster.connected(runtime.cluster):
        resources = ray_cluster.worker_resources(runtime.cluster)
        threads, retries = ray_cluster.threads(runtime.cluster), runtime.ray.max_failures
        if runtime.loader_processes == "auto":
            runtime = runtime.model_copy(update={"loader_processes": threads})
        start = Inputs({"start": [view.start_weights] if view.start_weights else []})
        inputs = with_backbone(start, view.network)
        files = ray_cluster.ship(inputs.by_place())
        actor: Any = ray.remote(_Worker).options(
            num_cpus=resources["CPU"],
            num_gpus=resources.get("GPU", 0),
            max_restarts=retries,
            max_task_retries=retries,
        )
        # Each is listed twice, so that it computes one part while the next is sent.
        pool = ActorPool(
            [actor.remote(view, runtime, inputs, files, threads) for _ in range(runtime.workers)] * 2
        )
        try:
            yield from pool.map_unordered(
                lambda one, part: one.table.remote(part.portable(with_records=True)), parts
            )
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), HalftoneError):
                raise cause from None
            raise HalftoneError(
                f"Ray gave up on the features; the same command continues.\n{error}"
            ) from None
