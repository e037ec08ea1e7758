"""Runs a job with Ray Train, on an embedded Ray or on a cluster."""

import logging
import os
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer

from halftone.config.network import PretrainedConfig
from halftone.core.errors import HalftoneError
from halftone.core.files import PACKAGE_DIR, copy_folder
from halftone.core.machine import usable_cores
from halftone.formats.model_card import SNAPSHOT_DIR
from halftone.launching.local import loopback_interface
from halftone.launching.ray_storage import RayStorage
from halftone.launching.ray_worker import MODEL_DIR, Mailbox, Shipment, ship, work
from halftone.networks.hub import local_files
from halftone.training.checkpoints import KEPT, PATTERN
from halftone.training.interrupts import Interrupts
from halftone.training.job import Job

POLL_SECONDS = 0.3


def train_on_ray(job: Job) -> None:
    storage = RayStorage(job)
    storage.fetch_progress()
    try:
        with _connected(job):
            result = _fit(job, storage)
            with result.checkpoint.as_directory() as final:
                shutil.rmtree(job.model_dir / SNAPSHOT_DIR, ignore_errors=True)
                copy_folder(Path(final) / MODEL_DIR, job.model_dir)
    except BaseException:
        # Any launcher can then continue the run.
        storage.fetch_progress()
        raise
    storage.clear()


@contextmanager
def _connected(job: Job) -> Iterator[None]:
    address, own_home = job.runtime.ray.address, str(Path.home())
    variables = {
        "THP_MEM_ALLOC_ENABLE": "1",
        "RAY_TRAIN_V2_ENABLED": "1",
        "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    }
    # Training waits at each checkpoint until Ray's controller next looks, by default for 2 s.
    variables["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = os.environ.setdefault(
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.25"
    )
    common: dict[str, Any] = {"logging_level": logging.WARNING}
    with TemporaryDirectory() as home:
        if address is None:
            # Even with usage statistics off, Ray's head asks cloud metadata servers which cloud it is on,
            # unless it finds this file in its home folder.
            (Path(home) / "ray_bootstrap_config.yaml").write_text("{}\n")
            variables |= {"HOME": own_home, "GLOO_SOCKET_IFNAME": loopback_interface()}
            wanted = job.runtime.workers * (job.runtime.ray.cores or 1)
            common |= {"include_dashboard": False, "num_cpus": max(wanted, usable_cores())}
        runtime_env = {"py_modules": [str(PACKAGE_DIR)], "excludes": ["__pycache__"], "env_vars": variables}
        try:
            if address is None:
                os.environ["HOME"] = home
            ray.init(address or "local", runtime_env=runtime_env, **common)
        except (ConnectionError, ValueError) as error:
            raise HalftoneError(
                f"runtime.ray.address: cannot reach Ray at {address or 'local'}: {error}"
            ) from None
        finally:
            os.environ["HOME"] = own_home
        try:
            yield
        finally:
            ray.shutdown()


def _worker_resources(job: Job) -> dict[str, int]:
    device, workers = job.runtime.device, job.runtime.workers
    if device not in ("auto", "cpu", "cuda"):
        raise HalftoneError("runtime.device: Ray assigns the devices itself; valid choices: auto, cpu, cuda")
    gpus = ray.cluster_resources().get("GPU", 0)
    if device == "cuda" and not gpus:
        raise HalftoneError("runtime.device: the Ray cluster has no GPU; valid choices: auto, cpu")
    use_gpu = device != "cpu" and gpus > 0
    cores = job.runtime.ray.cores or 1
    room = sum(
        min(int(node.get("CPU", 0)) // cores, int(node.get("GPU", 0)) if use_gpu else workers)
        for node in _nodes()
    )
    if room < workers:
        each = f"{cores} CPU(s){' and a GPU' if use_gpu else ''}"
        raise HalftoneError(f"runtime.workers: the Ray cluster has room for {room} worker(s) of {each}")
    return {"CPU": cores, "GPU": 1} if use_gpu else {"CPU": cores}


def _threads(job: Job) -> int:
    """Unless told, a worker reserves one core, so that it is soon placed, and uses the idle ones."""
    idle = int(ray.available_resources().get("CPU", 0)) // job.runtime.workers
    smallest_node = min(int(node["CPU"]) for node in _nodes() if node.get("CPU"))
    return job.runtime.ray.cores or max(1, min(idle, smallest_node))


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _is_inside(file: Path) -> bool:
    return not file.is_absolute() and ".." not in file.parts


def _fit(job: Job, storage: RayStorage) -> Any:
    resources = _worker_resources(job)
    inputs = {f"data/{file.name}": file for file in job.data_dir.iterdir()}
    inputs |= {f"code/{file.as_posix()}": job.code_root / file for file in job.code_files}
    if isinstance(network := job.recipe.network, PretrainedConfig) and network.download:
        inputs |= {f"code/{file.as_posix()}": file for file in local_files(network.model) if _is_inside(file)}
    if job.start_weights:
        beside = job.start_weights.with_name("model.json")
        inputs |= {f"start/{file.name}": file for file in (job.start_weights, beside) if file.is_file()}
    progress = [*job.work_dir.glob(f"checkpoints/{PATTERN}"), *job.work_dir.glob("snapshots/**/*.*")]
    progress += job.work_dir.glob("*.log")
    mailbox = ray.remote(Mailbox).options(num_cpus=0, max_restarts=-1, max_task_retries=-1).remote()
    shipment = Shipment(
        job=job,
        inputs=ship(inputs),
        progress=ship({file.relative_to(job.work_dir).as_posix(): file for file in progress}),
        mailbox=mailbox,
        threads=_threads(job),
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
            checkpoint_config=CheckpointConfig(num_to_keep=KEPT),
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
