"""Named ranges for profilers. While none is recording, a range is a shared no-op."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from halftone.core.device.select import synchronize

_NOTHING = nullcontext()
_recorded_device: torch.device | None = None


def profile_range(name: str) -> AbstractContextManager[None]:
    return _NOTHING if _recorded_device is None else _annotated(name, _recorded_device)


@contextmanager
def recording(device: torch.device) -> Iterator[None]:
    global _recorded_device
    _recorded_device = device
    try:
        yield
    finally:
        _recorded_device = None


@contextmanager
def _annotated(name: str, device: torch.device) -> Iterator[None]:
    nvtx = torch.cuda.nvtx.range(name) if device.type == "cuda" else _NOTHING
    with torch.profiler.record_function(name), nvtx:
        yield
        # Otherwise a range would time the queueing of a GPU's work, not the work.
        synchronize(device)
