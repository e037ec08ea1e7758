"""CUDA graphs: a capture runs nothing, and a replay uses the captured memory and Python numbers."""

import weakref
from contextlib import contextmanager

import torch

from simulated_card.activity import launch, state, wait
from simulated_card.kernels import ALLOCATIONS, compute, is_random
from simulated_card.memory import tensors_in


class Graph:
    def __init__(self):
        self._calls = []
        # Addresses of the memory that the capture allocated.
        self._own = set()
        # Of other memory, its storage and what it held before the capture.
        self._borrowed, self._before = {}, []
        self._allocations = []

    def pool(self):
        return 0, 1

    def note_inputs(self, tensors):
        for storage in (tensor.untyped_storage() for tensor in tensors if tensor.is_cuda):
            address = storage.data_ptr()
            if address not in self._own and address not in self._borrowed:
                self._borrowed[address] = weakref.ref(storage)
                self._before.append((storage.host_memory, storage.host_memory.clone()))

    def note_call(self, operator, name, args, kwargs, result):
        self._own |= {tensor.untyped_storage().data_ptr() for tensor in tensors_in(result)}
        if name in ALLOCATIONS:
            self._allocations.append(result)
        else:
            self._calls.append((operator, name, args, kwargs, result))

    def undo_capture(self):
        for memory, content in self._before:
            memory.copy_(content)
        self._before = []

    def replay(self):
        if any(storage() is None for storage in self._borrowed.values()):
            raise RuntimeError("CUDA error: an illegal memory access: the graph uses a tensor that was freed")
        if any(is_random(call[0]) for call in self._calls):
            launch("fill the graph's seed")
            launch("fill the graph's offset")
        launch("replay")
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
            for operator, name, args, kwargs, captured in self._calls:
                result = compute(operator, name, args, kwargs)
                for old, new in zip(tensors_in(captured), tensors_in(result), strict=True):
                    if old is not new:
                        old.copy_(new)


@contextmanager
def capture(graph, pool=None, stream=None, capture_error_mode="global"):
    wait("synchronize")
    state.capture, random_state = graph, state.generator.get_state()
    try:
        yield
    finally:
        state.capture = None
        graph.undo_capture()
        state.generator.set_state(random_state)


class Stream:
    """Everything runs at once and in order."""

    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass


class Event:
    """The card knows no speed, so no time passes on it."""

    def __init__(self, enable_timing=False):
        pass

    def record(self, stream=None):
        pass

    def synchronize(self):
        wait("event")

    def elapsed_time(self, later):
        return 0.0
