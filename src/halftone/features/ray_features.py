"""Computes features on Ray's workers. Each gets the backbone once, and then one part's images at a time."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
import torch

from halftone.config.runtime import RuntimeSettings
from halftone.core.cluster import ray_cluster
from halftone.core.device.select import pick_device
from halftone.core.errors import HalftoneError
from halftone.core.inputs import Inputs
from halftone.features.extract import Extractor, Part
from halftone.features.tables import FeatureTable
from halftone.features.views import FeatureView
from halftone.models.backbones.hub import with_backbone


class _Worker:
    def __init__(self, *arguments: Any) -> None:
        """Takes the arguments of `_start`, which waits for the first part."""
        self._arguments = arguments
        self._extractor: Extractor | None = None

    def table(self, part: Part) -> FeatureTable | HalftoneError:
        """An error that Halftone can explain is returned, since Ray would bury it in a traceback."""
        try:
            self._extractor = self._extractor or self._start(*self._arguments)
            (table,) = self._extractor.tables([part])
        except HalftoneError as error:
            return error
        return table

    @staticmethod
    def _start(
        view: FeatureView, runtime: RuntimeSettings, inputs: Inputs, files: ray_cluster.Shipped, threads: int
    ) -> Extractor:
        torch.set_num_threads(threads)
        if runtime.loader_processes == "auto":
            runtime = runtime.model_copy(update={"loader_processes": threads})
        with TemporaryDirectory() as scratch:
            ray_cluster.unpack(files, Path(scratch))
            os.environ["DVC_ROOT"] = scratch  # so that nothing is cached on the node
            inputs = inputs.unpacked_in(Path(scratch))
            device = pick_device("cuda" if ray.get_gpu_ids() else "cpu")
            view = view.model_copy(update={"start_weights": inputs.first("start")})
            return Extractor(view, runtime, device, inputs["backbone"], runtime.workers)


def compute_on_ray(view: FeatureView, parts: list[Part], runtime: RuntimeSettings) -> Iterator[FeatureTable]:
    with ray_cluster.connected(runtime.cluster):
        resources, threads = (
            ray_cluster.worker_resources(runtime.cluster),
            ray_cluster.threads(runtime.cluster),
        )
        inputs = with_backbone(
            Inputs({"start": [view.start_weights] if view.start_weights else []}), view.network
        )
        files = ray_cluster.ship(inputs.by_place())
        retries = runtime.ray.max_failures
        actor: Any = ray.remote(_Worker).options(
            num_cpus=resources["CPU"],
            num_gpus=resources.get("GPU", 0),
            max_restarts=retries,
            max_task_retries=retries,
        )
        workers = [actor.remote(view, runtime, inputs, files, threads) for _ in range(runtime.workers)]
        # Each worker is given two parts at a time, so that it computes one while the other is sent.
        idle, waiting, running = deque(workers * 2), deque(parts), dict[Any, Any]()
        while waiting or running:
            while waiting and idle:
                worker = idle.popleft()
                running[worker.table.remote(waiting.popleft().portable(with_records=True))] = worker
            (done,), _ = ray.wait(list(running))
            idle.append(running.pop(done))
            try:
                result: Any = ray.get(done)
            except ray.exceptions.RayError as error:
                raise HalftoneError(
                    f"Ray gave up on the features; the same command continues.\n{error}"
                ) from None
            if isinstance(result, HalftoneError):
                raise result
            yield result
