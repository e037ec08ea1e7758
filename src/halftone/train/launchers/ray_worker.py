"""What runs on Ray's workers. They share no disk with the project: files reach them through Ray."""

import logging
import os
import shutil
import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from filelock import FileLock

from halftone.core.cluster.ray_cluster import Shipped, unpack
from halftone.core.errors import HalftoneError
from halftone.core.files import PACKAGE_DIR
from halftone.train.checkpoints import Checkpoints
from halftone.train.divergence import Diverged
from halftone.train.interrupts import Interrupted, Interrupts
from halftone.train.job import Job
from halftone.train.worker import train

INPUTS_DIR, MODEL_DIR = "inputs", "model"
POLL_SECONDS = 0.5


class Mailbox:
    """An actor: carries a stop signal to the workers, and the first explained failure back."""

    def __init__(self) -> None:
        self._signal, self._failure = 0, None

    def stop(self, signal_number: int) -> None:
        self._signal = signal_number

    def failure(self) -> HalftoneError | None:
        return self._failure

    def signal(self) -> int:
        return self._signal

    def fail(self, failure: Any) -> None:
        self._failure = self._failure or failure


@dataclass(frozen=True)
class Shipment:
    job: Job
    inputs: Shipped
    # The work folder as the driver had it.
    progress: Shipped
    mailbox: Any
    threads: int


class _DriverInterrupts(Interrupts):
    def __init__(self, mailbox: Any) -> None:
        super().__init__(supervisor=None)
        threading.Thread(target=self._listen, args=(mailbox,), daemon=True).start()

    def _listen(self, mailbox: Any) -> None:
        with suppress(ray.exceptions.RayError):
            while not self._received:
                self._received = ray.get(mailbox.signal.remote())
                time.sleep(POLL_SECONDS)


class _ReportedCheckpoints(Checkpoints):
    def saved(self, step: int, metrics: dict[str, float | None]) -> None:
        newest = self.files()[:1]
        with TemporaryDirectory() as report:
            if newest:
                others = shutil.ignore_patterns(*(file.name for file in self.files()[1:]))
                shutil.copytree(self.folder.parent, report, ignore=others, dirs_exist_ok=True)
            _report(metrics, Path(report) if newest else None, f"step-{step:09d}")


def _report(metrics: Mapping[str, Any], folder: Path | None, name: str) -> None:
    checkpoint = ray.train.Checkpoint.from_directory(folder) if folder else None
    unique = f"{name}-{uuid.uuid4().hex[:4]}" if folder else None
    ray.train.report(dict(metrics), checkpoint, checkpoint_dir_name=unique)


def work(config: dict[str, Shipment]) -> None:
    shipment, context = config["shipment"], ray.train.get_context()
    torch.set_num_threads(shipment.threads)
    # Ray logs every report in full through the root logger.
    logging.getLogger().setLevel(logging.WARNING)
    # A node's workers share one copy, and a replaced worker finds it again.
    node = ray.get_runtime_context().get_node_id()[:8]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "halftone" / "ray"
    inputs = cache / f"{shipment.job.work_dir.name}-{ray.get_runtime_context().get_job_id()}-{node}"
    cache.mkdir(parents=True, exist_ok=True)
    if ray.get(shipment.mailbox.failure.remote()):
        # Ray restarts after any failure, also one that would only happen again.
        shutil.rmtree(inputs, ignore_errors=True)
        return
    with FileLock(cache / "lock"):
        unpack(shipment.inputs, inputs)
    os.environ["DVC_ROOT"] = str(inputs)  # so that what the run caches goes when its inputs do
    rank = context.get_world_rank()
    print(
        f"worker {rank} (pid {os.getpid()}) on node {node}: code in {PACKAGE_DIR}, data in {inputs}",
        flush=True,
    )
    try:
        with TemporaryDirectory() as scratch:
            _train(shipment, inputs, Path(scratch), leads=rank == 0)
    except HalftoneError as failure:
        ray.get(shipment.mailbox.fail.remote(failure))
        # These reach all workers together. Any other may leave some waiting, and only Ray can end those.
        if not isinstance(failure, Interrupted | Diverged):
            raise
    if context.get_local_rank() == 0:
        shutil.rmtree(inputs, ignore_errors=True)


def _train(shipment: Shipment, inputs: Path, scratch: Path, leads: bool) -> None:
    job = shipment.job.model_copy(
        update={
            "data_dir": inputs / "data",
            "code_root": inputs / INPUTS_DIR,
            "inputs": shipment.job.inputs.unpacked_in(inputs / INPUTS_DIR),
            "work_dir": scratch / "work",
            "model_dir": scratch / "final" / MODEL_DIR,
        }
    )
    # After a worker's death, Ray's reports are newer than what the driver sent.
    reports = ray.train.get_all_reported_checkpoints()
    if leads:
        unpack(shipment.progress, job.work_dir)
        for report in reports:
            report.checkpoint.to_directory(job.work_dir)
    checkpoints = _ReportedCheckpoints(job.work_dir / "checkpoints")
    metrics = train(job, ray.train.torch.get_device(), checkpoints, _DriverInterrupts(shipment.mailbox))
    _report(metrics, job.model_dir.parent if leads else None, "final")
