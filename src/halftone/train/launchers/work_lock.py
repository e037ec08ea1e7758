"""Sole use of a run's work folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from halftone.train.divergence import Diverged
from halftone.train.job import Job


@contextmanager
def locked(job: Job) -> Iterator[None]:
    """An identical run waits its turn. The checkpoints stay unless the run succeeds or diverges."""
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
