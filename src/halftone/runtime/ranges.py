"""Named ranges for profilers. While none is recording, a range is a shared no-op."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import torch

_NOTHING = nullcontext()
_recording = False


def named(name: str) -> AbstractContextManager[None]:
    return _annotated(name) if _recording else _NOTHING


@contextmanager
def recording() -> Iterator[None]:
    global _recording
    _recording = True
    try:
        yield
    finally:
        _recording = False


@contextmanager
def _annotated(name: str) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.profiler.record_function(name))
        if torch.cuda.is_available():
            stack.enter_context(torch.cuda.nvtx.range(name))
        yield
