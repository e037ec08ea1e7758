"""What the host asks of the card: launches and waits."""

import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch


@dataclass
class Activity:
    launches: list = field(default_factory=list)
    # For each wait, the names of the functions on the stack.
    waits: list = field(default_factory=list)


@dataclass
class State:
    generator: torch.Generator = field(default_factory=torch.Generator)
    index: int = 0
    activity: Activity | None = None
    sync_debug_mode: str | int = 0
    # The graph being captured.
    capture: object = None
    # None is the default stream.
    stream: object = None


state = State()


@contextmanager
def watched():
    state.activity = Activity()
    try:
        yield state.activity
    finally:
        state.activity = None


def launch(name):
    if state.activity is not None and state.capture is None:
        state.activity.launches.append(name)


def wait(reason):
    if state.capture is not None:
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({reason})")
    if state.sync_debug_mode in ("error", 2):
        raise RuntimeError(f"called a synchronizing CUDA operation ({reason})")
    if state.activity is not None:
        state.activity.waits.append([frame.name for frame in traceback.extract_stack()])
