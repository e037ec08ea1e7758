"""Runs a job with Ray Train, on an embedded Ray or on a cluster."""

import shutil
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow.fs
import ray
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer

from halftone.core.cluster import ray_cluster
from halftone.core.cluster.ray_cluster import ship
from halftone.core.errors import HalftoneError
from halftone.core.files import atomic_path, copy_folder
from halftone.data.leaks import LEAKS_FILE
from halftone.models.backbones.hub import with_backbone
from halftone.models.model_card import SNAPSHOT_DIR
from halftone.train.checkpoints import CHECKPOINTS_KEPT, PATTERN
from halftone.train.interrupts import Interrupts
from halftone.train.job import Job
from halftone.train.launchers.ray_worker import INPUTS_DIR, MODEL_DIR, Mailbox, Shipment, work

POLL_SECONDS = 0.3
# The Ray runs that this work folder started. Others in the storage may be another machine's, still going.
OWN_RUNS_FILE = "ray-runs.txt"


def train_on_ray(job: Job) -> None:
    storage = RayStorage(job)
    storage.fetch_progress()
    try:
        with ray_cluster.connected(job.runtime.cluster):
            result = _fit(job, storage)
            with result.checkpoint.as_directory() as final:
                shutil.rmtree(job.model_dir / SNAPSHOT_DIR, ignore_errors=True)
                copy_folder(Path(final) / MODEL_DIR, job.model_dir)
    except BaseException:
        # Any launcher can then continue the run.
        storage.fetch_progress()
        raise
    storage.clear()


def _fit(job: Job, storage: "RayStorage") -> Any:
    resources = ray_cluster.worker_resources(job.runtime.cluster)
    job = job.model_copy(update={"inputs": with_backbone(job.inputs, job.recipe.network)})
    inputs = {f"data/{file.name}": file for file in job.data_dir.iterdir()}
    if (leaks := job.data_dir.with_name(LEAKS_FILE.name)).is_file():
        inputs[leaks.name] = leaks
    inputs |= {f"{INPUTS_DIR}/{place}": file for place, file in job.inputs.by_place().items()}
    progress = [*job.work_dir.glob(f"checkpoints/{PATTERN}"), *job.work_dir.glob("snapshots/**/*.*")]
    progress += job.work_dir.glob("*.log")
    mailbox = ray.remote(Mailbox).options(num_cpus=0, max_restarts=-1, max_task_retries=-1).remote()
    shipment = Shipment(
        job=job,
        inputs=ship(inputs),
        progress=ship({file.relative_to(job.work_dir).as_posix(): file for file in progress}),
        mailbox=mailbox,
        threads=ray_cluster.threads(job.runtime.cluster),
    )
    trainer = TorchTrainer(
        work,
        train_loop_config={"shipment": shipment},
        scaling_config=ScalingConfig(
            num_workers=job.runtime.workers, use_gpu="GPU" in resources, resources_per_worker=resources
        ),
        run_config=RunConfig(
            # Ray hands a reused name its old state, finished or not; the shipment carries progress.
            name=storage.new_run_name(uuid.uuid4().hex[:8]),
            storage_path=storage.location,
            checkpoint_config=CheckpointConfig(num_to_keep=CHECKPOINTS_KEPT),
            failure_config=FailureConfig(max_failures=job.runtime.ray.max_failures),
        ),
    )
    return _supervised_fit(trainer, mailbox, job)


def _supervised_fit(trainer: TorchTrainer, mailbox: Any, job: Job) -> Any:
    """Fits in a thread, since on the main one Ray takes Ctrl-C and aborts without a checkpoint."""
    outcome: list[Any] = []

    def fit() -> None:
        try:
            outcome.append(trainer.fit())
        except Exception as error:
            outcome.append(HalftoneError(f"Ray Train gave up; the same command continues the run.\n{error}"))

    with Interrupts(job.supervisor) as interrupts:
        threading.Thread(target=fit, daemon=True).start()
        while not outcome:
            if signal_number := interrupts.pending:
                mailbox.stop.remote(signal_number)
            time.sleep(POLL_SECONDS)
    if failure := ray.get(mailbox.failure.remote()):
        raise failure
    if isinstance(outcome[0], HalftoneError):
        raise outcome[0]
    return outcome[0]


class RayStorage:
    """The shared storage that Ray Train keeps a job's checkpoints in."""

    def __init__(self, job: Job) -> None:
        self._work_dir = job.work_dir
        given = job.runtime.ray.storage or str(job.work_dir / "ray")
        self.location = given if "://" in given else str(Path(given).expanduser().resolve())
        try:
            self._files, self._root = pyarrow.fs.FileSystem.from_uri(self.location)
            self._files.create_dir(self._root)
        except (OSError, ValueError) as error:
            raise HalftoneError(f"runtime.ray.storage: cannot use {given}: {error}") from None

    def new_run_name(self, suffix: str) -> str:
        name = f"{self._work_dir.name}-{suffix}"
        self._work_dir.mkdir(parents=True, exist_ok=True)
        with (self._work_dir / OWN_RUNS_FILE).open("a") as file:
            file.write(name + "\n")
        return name

    def fetch_progress(self) -> None:
        """Copy what earlier Ray runs of this job reported into the work folder, oldest first."""
        runs = [run for run in self._list(self._root) if run.base_name.startswith(self._work_dir.name)]
        reports = [
            entry for run in runs for entry in self._list(run.path) if entry.base_name.startswith("step-")
        ]
        for report in sorted(reports, key=lambda entry: entry.base_name):
            for file in self._list(report.path, recursive=True):
                if file.is_file:
                    target = self._work_dir / PurePosixPath(file.path).relative_to(report.path)
                    with suppress(FileNotFoundError), atomic_path(target) as partial:
                        pyarrow.fs.copy_files(file.path, str(partial), source_filesystem=self._files)

    def clear(self) -> None:
        for name in (self._work_dir / OWN_RUNS_FILE).read_text().split():
            with suppress(FileNotFoundError):
                self._files.delete_dir(f"{self._root}/{name}")

    def _list(self, folder: str, recursive: bool = False) -> list[pyarrow.fs.FileInfo]:
        return self._files.get_file_info(
            pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=recursive)
        )
