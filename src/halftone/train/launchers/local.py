"""Data-parallel workers on this machine."""

import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as distributed

from halftone.core.cluster.interfaces import backend_for, choose_gloo_interface, loopback_interface
from halftone.core.device.select import check_no_gpu_is_lost, pick_device, prepare_process
from halftone.core.errors import HalftoneError
from halftone.train.interrupts import Interrupts
from halftone.train.job import Job
from halftone.train.worker import train

POLL_SECONDS = 0.1


def train_in_group(job: Job, rendezvous: str, rank: int, local_rank: int, workers: int) -> None:
    check_no_gpu_is_lost(job.runtime.device)
    device = pick_device(job.runtime.device, local_rank)
    prepare_process(device, job.runtime.deterministic)
    choose_gloo_interface()
    distributed.init_process_group(backend_for(device), rendezvous, rank=rank, world_size=workers)
    train(job, device, local_rank=local_rank)
    distributed.destroy_process_group()


def train_locally(job: Job) -> None:
    """The first worker to fail ends the others, and its cause is the one reported."""
    count = job.runtime.workers
    pick_device(job.runtime.device, local_rank=count - 1)
    context = multiprocessing.get_context("spawn")
    failures: SimpleQueue[HalftoneError] = context.SimpleQueue()
    supervised = job.model_copy(update={"supervisor": os.getpid()})
    threads = max(1, torch.get_num_threads() // count)
    with TemporaryDirectory() as scratch, Interrupts(job.supervisor) as interrupts:
        rendezvous = (Path(scratch) / "rendezvous").as_uri()
        workers = [
            context.Process(target=_work, args=(supervised, rendezvous, rank, threads, failures))
            for rank in range(count)
        ]
        try:
            for worker in workers:
                worker.start()
            _watch(workers, failures, interrupts)
        finally:
            for worker in workers:
                if worker.is_alive():
                    worker.kill()
                    worker.join()


def _watch(
    workers: Sequence[BaseProcess], failures: "SimpleQueue[HalftoneError]", interrupts: Interrupts
) -> None:
    forwarded = False
    while running := [worker for worker in workers if worker.exitcode is None]:
        if any(worker.exitcode for worker in workers):
            break
        if interrupts.pending and not forwarded:
            forwarded = True
            for worker in running:
                worker.terminate()
        wait([worker.sentinel for worker in running], POLL_SECONDS)
        if not failures.empty():
            # A killed worker's peers may report the broken connection before its own end shows.
            time.sleep(POLL_SECONDS)
            break

    codes = [worker.exitcode or 0 for worker in workers]
    if min(codes) < 0:
        raise HalftoneError(
            f"worker {codes.index(min(codes))} was killed by {signal.Signals(-min(codes)).name}; the same "
            "command continues from the last checkpoint. If memory ran out, lower batch_size"
        )
    if not failures.empty():
        raise failures.get()
    if any(codes):
        raise HalftoneError(f"worker {codes.index(max(codes))} exited with code {max(codes)}")


def _work(job: Job, rendezvous: str, rank: int, threads: int, failures: "SimpleQueue[HalftoneError]") -> None:
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ.setdefault(variable, loopback_interface())
    os.environ["LOCAL_WORLD_SIZE"] = str(job.runtime.workers)  # as torchrun and Ray set it
    torch.set_num_threads(threads)
    try:
        train_in_group(job, rendezvous, rank, rank, job.runtime.workers)
    except BaseException as error:
        if not isinstance(error, HalftoneError):
            error = HalftoneError(f"worker {rank} failed:\n{traceback.format_exc(limit=-10)}")
        failures.put(error)
        sys.stdout.flush()
        # A normal exit could wait for a collective that will never finish.
        os._exit(1)
