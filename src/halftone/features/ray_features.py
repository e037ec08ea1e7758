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
from halftone.features.extract import Extractor, Part
from halftone.features.tables import FeatureTable
from halftone.features.views import FeatureView
from halftone.models.inputs import weight_files


class _Worker:
    def __init__(
        self, view: FeatureView, runtime: RuntimeSettings, files: ray_cluster.Shipped, threads: int
    ) -> None:
        self._arguments = view, runtime, files, threads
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
        view: FeatureView, runtime: RuntimeSettings, files: ray_cluster.Shipped, threads: int
    ) -> Extractor:
        torch.set_num_threads(threads)
        if runtime.loader_processes == "auto":
            runtime = runtime.model_copy(update={"loader_processes": threads})
        with TemporaryDirectory() as scratch:
            ray_cluster.unpack(files, inputs := Path(scratch))
            os.environ["DVC_ROOT"] = scratch  # so that nothing is cached on the node
            start = view.start_weights and inputs / "start" / view.start_weights.name
            device = pick_device("cuda" if ray.get_gpu_ids() else "cpu")
            view = view.model_copy(update={"start_weights": start})
            return Extractor(view, runtime, device, inputs / "code", runtime.workers)


def compute_on_ray(view: FeatureView, parts: list[Part], runtime: RuntimeSettings) -> Iterator[FeatureTable]:
    with ray_cluster.connected(runtime.cluster):
        resources, threads = (
            ray_cluster.worker_resources(runtime.cluster),
            ray_cluster.threads(runtime.cluster),
        )
        files = ray_cluster.ship(weight_files(view.network, view.start_weights))
        retries = runtime.ray.max_failures
        actor: Any = ray.remote(_Worker).options(
            num_cpus=resources["CPU"],
            num_gpus=resources.get("GPU", 0),
            max_restarts=retries,
            max_task_retries=retries,
        )
        workers = [actor.remote(view, runtime, files, threads) for _ in range(runtime.workers)]
        # Each has a second part waiting, so that it never idles while one travels.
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
