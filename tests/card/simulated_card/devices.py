"""Which card a process uses.

There is one, unless SIMULATED_CARDS names a folder with a file for each. Those serve one process at a time,
as in CUDA's exclusive mode, and each file lists the commands that used it.
"""

import fcntl
import os
import sys
from functools import cache
from pathlib import Path

import torch

from simulated_card.activity import state

FILES = sorted(Path(os.environ["SIMULATED_CARDS"]).iterdir()) if "SIMULATED_CARDS" in os.environ else []
COUNT = len(FILES) or 1


def choose(device):
    state.index = device if isinstance(device, int) else torch.device(device).index


def current():
    if FILES:
        _occupy(state.index)
    return torch.device("cuda", state.index)


def check(device):
    """A real card would accept this, and leave a context on the other one."""
    if device.type == "cuda" and device.index not in (None, state.index):
        raise RuntimeError(f"{device} is used while cuda:{state.index} is the current device")


@cache
def _occupy(index):
    """Until the process ends, as its context and its cached memory would."""
    file = os.open(FILES[index], os.O_WRONLY | os.O_APPEND)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise RuntimeError(f"CUDA error: cuda:{index} is busy or unavailable") from None
    os.write(file, f"{' '.join(sys.argv)}\n".encode())
