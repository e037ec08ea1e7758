"""Steps as CUDA graphs, one for each shape. A graph is used only if its replay matches an eager step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from warnings import catch_warnings

import torch
from torch import Tensor

from halftone.loading.timeline import Step
from halftone.training.step import StepShape, TrainStep

# Of the distance that a step moves the state. Kernels that sum in no fixed order differ by far less.
TOLERANCE = 0.05

State = dict[str, list[Tensor]]


class ReplayDiffers(Exception):
    pass


@contextmanager
def rehearsal(train_step: TrainStep, step: Step) -> Iterator[StepShape]:
    """Feed one step, and afterwards undo whatever was done with it."""
    before = _copy_of(train_step)
    try:
        (shape,) = train_step.feed([step])
        # A scale that overflows would skip the update, and leave nothing to compare.
        train_step.scale.value.fill_(1)
        yield shape
    finally:
        train_step.zero_grad()
        for part, tensors in train_step.state().items():
            for live, saved in zip(tensors.values(), before[part], strict=True):
                live.detach().copy_(saved)


class Graphs:
    def __init__(self, train_step: TrainStep) -> None:
        self._train_step, self._stream = train_step, torch.cuda.Stream(train_step.device)
        self._graphs: dict[StepShape, torch.cuda.CUDAGraph] = {}

    def __call__(self, shape: StepShape) -> None:
        self._graphs[shape].replay()

    def capture(self, step: Step, other: Step) -> None:
        """Capture `step`, then check the graph on `other`, which has the same shape."""
        train_step, graph = self._train_step, torch.cuda.CUDAGraph()
        # A graph leaves nothing in its own memory between replays, so all can share theirs.
        pool = next((earlier.pool() for earlier in self._graphs.values()), None)
        with self._on_own_stream():
            # Tunes, compiles and allocates workspaces, none of which a capture may do.
            with rehearsal(train_step, step) as shape:
                train_step(shape)
            # A wait found now is a plain exception. During a capture it would invalidate the stream.
            expected = self._state_after(other, _refusing_waits(train_step))
            with rehearsal(train_step, step) as shape, _sound_generator(train_step.device):  # noqa: SIM117
                with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                    train_step(shape)
        _compare(_copy_of(train_step), expected, self._state_after(other, lambda _: graph.replay()))
        self._graphs[shape] = graph

    def _state_after(self, step: Step, take: Callable[[StepShape], None]) -> State:
        with rehearsal(self._train_step, step) as shape:
            take(shape)
            return _copy_of(self._train_step)

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        usual = torch.cuda.current_stream()
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            usual.wait_stream(self._stream)


def _copy_of(train_step: TrainStep) -> State:
    return {
        part: [tensor.detach().clone() for tensor in tensors.values()]
        for part, tensors in train_step.state().items()
    }


def _refusing_waits(train_step: TrainStep) -> Callable[[StepShape], None]:
    def take(shape: StepShape) -> None:
        mode = torch.cuda.get_sync_debug_mode()
        with catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            train_step(shape)
        finally:
            torch.cuda.set_sync_debug_mode(mode)

    return take


@contextmanager
def _sound_generator(device: torch.device) -> Iterator[None]:
    """A failed capture leaves the generator marked as capturing, and eager dropout would then fail."""
    try:
        yield
    except BaseException:
        generator = torch.cuda.default_generators[device.index or 0]
        generator.graphsafe_set_state(generator.clone_state())
        raise


def _compare(start: State, eager: State, replayed: State) -> None:
    def distance(first: list[Tensor], second: list[Tensor]) -> float:
        # Counters are left out: each would outweigh all the weights' movement.
        gaps = [
            (a.float() - b.float()).norm()
            for a, b in zip(first, second, strict=True)
            if a.is_floating_point() and a.dim()
        ]
        return torch.stack(gaps).norm().item() if gaps else 0.0

    for part in start:
        gap, moved = distance(eager[part], replayed[part]), distance(start[part], eager[part])
        if not gap <= TOLERANCE * moved:
            raise ReplayDiffers(
                f"a replay differs from an eager step by {gap:.2g} in the {part}, which moved {moved:.2g}"
            )
