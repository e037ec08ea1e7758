"""CUDA graphs: a capture runs nothing, and a replay uses the captured memory and Python numbers."""

import weakref
from contextlib import contextmanager
from itertools import count

import torch

from simulated_card import hollow
from simulated_card.activity import launch, state, wait
from simulated_card.allocator import allocator
from simulated_card.kernels import ALLOCATIONS, compute, is_random
from simulated_card.memory import tensors_in

WORTH_FREEING = 2**20

_pools = count(1)


class Graph:
    def __init__(self):
        # Calls, and between them the storages that were freed.
        self._calls = []
        # The host's storages that the capture allocated, by identity, and the sizes of those that it freed.
        self._own, self._freed = {}, {}
        # Of other memory, its storage and what it held before the capture.
        self._borrowed, self._before = {}, []
        self._pool, self._is_random = None, False

    def pool(self):
        return self._pool

    def join(self, pool):
        self._pool = pool or new_pool()
        allocator.graphs[self._pool] += 1
        weakref.finalize(self, allocator.graphs.subtract, [self._pool])

    def note_inputs(self, tensors):
        for storage in (tensor.untyped_storage() for tensor in tensors if tensor.is_cuda):
            memory = storage.host_memory
            if id(memory) not in self._own and id(storage) not in self._borrowed:
                self._borrowed[id(storage)] = weakref.ref(storage)
                if not (hollow.IS_ON and memory.nbytes() > 2**28):
                    self._before.append((memory, memory.clone()))

    def note_call(self, operator, name, args, kwargs, result):
        given = {id(tensor.untyped_storage()) for tensor in tensors_in((args, kwargs))}
        made = [tensor.untyped_storage() for tensor in tensors_in(result)]
        made = [memory for memory in made if id(memory) not in given]
        self._own |= {id(memory): memory for memory in made}
        self._is_random |= is_random(operator)
        self._calls.append((operator, name, args, kwargs, result, made))

    def note_free(self, memory):
        """The host holds a step's tensors no longer than the card would, or large steps would exhaust it."""
        if id(memory) in self._own and memory.resizable() and memory.nbytes() >= WORTH_FREEING:
            self._freed[id(memory)] = memory.nbytes()
            self._calls.append(memory)
            memory.resize_(0)

    def undo_capture(self):
        for memory, content in self._before:
            memory.copy_(content)
        self._before = []

    def replay(self):
        if any(storage() is None for storage in self._borrowed.values()):
            raise RuntimeError("CUDA error: an illegal memory access: the graph uses a tensor that was freed")
        if self._is_random:
            launch("fill the graph's seed")
            launch("fill the graph's offset")
        launch("replay")
        with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
            for call in self._calls:
                if isinstance(call, tuple):
                    self._repeat(*call)
                else:
                    call.resize_(0)

    def _repeat(self, operator, name, args, kwargs, captured, made):
        for memory in made:
            if id(memory) in self._freed:
                memory.resize_(self._freed[id(memory)])
        if name not in ALLOCATIONS:
            result = compute(operator, name, args, kwargs)
            for old, new in zip(tensors_in(captured), tensors_in(result), strict=True):
                if old is not new and not (hollow.IS_ON and old.numel() > hollow.LARGE):
                    old.copy_(new)


def new_pool():
    return 0, next(_pools)


@contextmanager
def capture(graph, pool=None, stream=None, capture_error_mode="global"):
    wait("synchronize")
    allocator.empty_cache()
    graph.join(pool)
    state.capture, random_state = graph, state.generator.get_state()
    try:
        with on_stream(stream or _FOR_CAPTURES):
            yield
    finally:
        state.capture = None
        graph.undo_capture()
        state.generator.set_state(random_state)


class Stream:
    """Everything runs at once and in order. Only memory is kept apart by stream."""

    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass


_FOR_CAPTURES = Stream()


@contextmanager
def on_stream(stream):
    before, state.stream = state.stream, stream
    try:
        yield
    finally:
        state.stream = before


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
