"""Starts a run's training in this process, in local workers, under torchrun or on Ray."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from filelock import FileLock, Timeout
from safetensors.numpy import save

from halftone.core.cluster.ray_setup import before_importing_ray
from halftone.core.device.memory import release_cached_memory
from halftone.core.device.precision import PrecisionPolicy
from halftone.core.device.select import pick_device, prepare_process
from halftone.core.device.sharing import machine_share
from halftone.core.files import json_sha256, write_bytes
from halftone.core.machine import under_torchrun
from halftone.core.params import Params
from halftone.core.runs import LIVE_DIR, RunName
from halftone.inference.model import load_model
from halftone.inference.split_outputs import split_outputs
from halftone.train.calibration import calibrate
from halftone.train.distil import with_lesson
from halftone.train.divergence import Diverged
from halftone.train.fitted_head import fit_head
from halftone.train.job import Job
from halftone.train.launchers.finished import keep_finished, restore_finished
from halftone.train.launchers.local import train_in_group, train_locally
from halftone.train.worker import train


def launch(job: Job, run: RunName, settings: Params) -> None:
    if "DVC_STAGE" in os.environ:
        job = job.model_copy(update={"live_dir": LIVE_DIR.resolve()})
    # torchrun and Ray hand out the GPUs themselves.
    is_local = job.runtime.launcher == "local" and not under_torchrun()
    with machine_share(job.runtime.device, job.runtime.workers) if is_local else nullcontext():
        if _train(job, run, json_sha256([job.work_dir.name, settings])):
            _calibrate(job)


def _calibrate(job: Job) -> None:
    """In the state that `evaluate` and `predict` start from, not the one that training left."""
    device = pick_device(job.runtime.own_device)
    prepare_process(device, job.runtime.deterministic, autotune=False)
    PrecisionPolicy("fp32", device).set_tf32()
    release_cached_memory(device, collect=True)
    calibrate(job.model_dir, job.data_dir, partial(split_outputs, load_model(job.model_dir, device)))


def _train(job: Job, run: RunName, key: str) -> bool:
    """Whether this process is the one to finish the model."""
    is_main = not under_torchrun() or os.environ["RANK"] == "0"
    if under_torchrun():
        rank, local_rank, workers = (int(os.environ[key]) for key in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))
        with locked(job) if is_main else nullcontext():
            train_in_group(_with_head(job), "env://", rank, local_rank, workers)
        if local_rank == 0:  # every machine keeps checkpoints
            shutil.rmtree(job.work_dir / "checkpoints", ignore_errors=True)
    else:
        with locked(job):
            if job.model_dir != run.model_dir.resolve():  # a teacher, of which `teach` keeps a copy
                _start_workers(_with_head(job))
            elif not restore_finished(run, key):
                _start_workers(_with_head(job))
                keep_finished(run, key)
    return is_main


def _with_head(job: Job) -> Job:
    if job.recipe.teacher:
        return with_lesson(job)
    if not job.recipe.fits_head:
        return job
    write_bytes(file := job.work_dir / "head.safetensors", save(fit_head(job).head.weights()))
    return job.with_input("head", file)


def _start_workers(job: Job) -> None:
    if job.runtime.launcher == "ray":
        _train_on_ray(job)
    elif job.runtime.workers > 1:
        train_locally(job)
    else:
        train(job, pick_device(job.runtime.device))


def _train_on_ray(job: Job) -> None:
    before_importing_ray(job.runtime.cluster)
    from halftone.train.launchers.ray_driver import train_on_ray

    train_on_ray(job)


@contextmanager
def locked(job: Job) -> Iterator[None]:
    """Locks the work folder, so an identical run waits its turn.

    The checkpoints stay unless the run succeeds or diverges.
    """
    job.work_dir.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{job.work_dir}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"Waiting for an identical run of {job.name} to end.", flush=True)
        lock.acquire()
    try:
        yield
        shutil.rmtree(job.work_dir, ignore_errors=True)
    except Diverged:
        shutil.rmtree(job.work_dir / "checkpoints", ignore_errors=True)
        raise
    finally:
        lock.release()
