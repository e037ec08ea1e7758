"""A stage's share of the machine: GPUs to itself, or its part of the cores."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
import torch

from halftone.core.device.select import LOCKED_GPUS, check_no_gpu_is_lost, pick_device
from halftone.core.locks import count_registered, lock_until_exit, registered

SECONDS_BETWEEN_COUNTS = 1.0


@dataclass
class _Cores:
    # The threads that torch takes when it is alone; 0 while this process shares nothing.
    whole: int = 0
    # When the other runs were last counted.
    counted: float = 0.0


_cores = _Cores()


@contextmanager
def machine_share(requested: str, workers: int = 1) -> Iterator[None]:
    """Only `auto` locks GPUs. Whoever names one, or sets OMP_NUM_THREADS, has decided already.

    GPUs stay locked until the process ends, since only then does it give back their memory.
    """
    check_no_gpu_is_lost(requested)
    device = pick_device(requested, workers - 1)
    if device.type == "cpu":
        with registered("cpu"):
            _cores.whole = 0 if "OMP_NUM_THREADS" in os.environ else torch.get_num_threads()
            rebalance()
            try:
                yield
            finally:
                torch.set_num_threads(_cores.whole or torch.get_num_threads())
                _cores.whole, _cores.counted = 0, 0.0
    else:
        if requested == "auto" and LOCKED_GPUS not in os.environ:
            gpus = lock_until_exit(_gpu_names(device.type), workers, "Waiting for a free GPU.")
            # Through the environment, so that workers inherit it.
            os.environ[LOCKED_GPUS] = ",".join(map(str, gpus))
        yield


def _gpu_names(kind: str) -> list[str]:
    """Two runs that see different GPUs both call their first one 0."""
    count, visible = torch.accelerator.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES", "")
    names = visible.split(",") if kind == "cuda" and visible else []
    names = names[:count] if len(names) >= count else list(map(str, range(count)))
    return [re.sub(r"\W", "-", f"{kind}-{name.strip()}") for name in names]


def rebalance() -> None:
    """Call often: runs come and go, and OpenMP's threads spin when they outnumber the cores."""
    if _cores.whole and time.monotonic() - _cores.counted >= SECONDS_BETWEEN_COUNTS:
        _cores.counted, share = time.monotonic(), max(1, _cores.whole // max(1, count_registered("cpu")))
        if share != torch.get_num_threads():
            torch.set_num_threads(share)


class OtherLoad:
    """The share of the machine's cores that other programs have kept busy since this was made."""

    def __init__(self) -> None:
        self._start = self._times()

    def since_start(self, workers: int) -> float:
        whole, busy, ours = (now - then for now, then in zip(self._times(), self._start, strict=True))
        return round(max(0.0, busy - ours * workers) / whole, 2) if whole > 0 else 0.0

    @staticmethod
    def _times() -> tuple[float, float, float]:
        machine, ours = psutil.cpu_times(), [psutil.Process().cpu_times()]
        for loader in psutil.Process().children():
            with suppress(psutil.Error):
                ours.append(loader.cpu_times())
        busy = machine.user + machine.system + getattr(machine, "nice", 0) + getattr(machine, "steal", 0)
        return busy + machine.idle, busy, sum(times.user + times.system for times in ours)
