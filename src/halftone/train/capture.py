"""Steps as CUDA graphs, for each shape. A graph is used only if its replay matches an eager step.

With several workers a step is two graphs, and the gradients are exchanged between them.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from warnings import catch_warnings

import torch
from torch import Tensor

from halftone.core.device.memory import release_cached_memory
from halftone.data.loader.step_schedule import Step
from halftone.train.rehearsal import Outcome, Rehearsal, State, StepsOfAShape
from halftone.train.step import StepShape

# Kernels that sum in no fixed order make two eager steps differ. A replay may differ by this many times that
# noise. TOLERANCE bounds the limit from below and above, as shares of how far the step moves the state.
TIMES_THE_NOISE = 3
TOLERANCE = (0.05, 0.5)
# Those kernels are in the backward pass, so the loss is held to far less.
LOSS_TOLERANCE = 1e-3


class ReplayDiffers(Exception):
    pass


class Graphs:
    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal, self._train_step = rehearsal, rehearsal.train_step
        self._stream = torch.cuda.Stream(self._train_step.device)
        self._graphs: dict[StepShape, list[torch.cuda.CUDAGraph]] = {}
        # A graph leaves nothing in its own memory between replays, so all can share theirs.
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, shape: StepShape) -> None:
        self._train_step.run([graph.replay for graph in self._graphs[shape]])

    def alone(self, shape: StepShape) -> None:
        for graph in self._graphs[shape]:
            graph.replay()

    def capture(self, shapes: Sequence[StepsOfAShape]) -> None:
        """Give the largest shape first: the others then fit into its memory.

        Eager steps cannot use the graphs' memory, so all of them are taken before the first capture.
        """
        release_cached_memory(self._train_step.device)
        with self._on_own_stream():
            expected = [self._expected(steps.other) for steps in shapes]
            for steps in shapes:
                self._capture(steps.first)
        for steps, (eager, limits) in zip(shapes, expected, strict=True):
            _compare(eager, self._rehearsal.outcome(steps.other, self.alone), limits)

    def _expected(self, step: Step) -> tuple[Outcome, dict[str, float]]:
        """An eager step's outcome, and how far from it each part of the state may be."""
        # Also tunes, compiles and allocates workspaces, none of which a capture may do.
        first = self._rehearsal.outcome(step, self._train_step.alone)
        second = self._rehearsal.outcome(step, self._alone_without_waiting)
        return second, limits_from(self._rehearsal.start, first.state, second.state)

    def _capture(self, step: Step) -> None:
        with self._rehearsal.of(step) as shape, _generator_reset_on_failure(self._train_step.device):
            self._graphs[shape] = []
            for part in self._train_step.parts(shape):
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    part()
                self._graphs[shape].append(graph)

    def _alone_without_waiting(self, shape: StepShape) -> None:
        """A wait found now is a plain exception. During a capture it would invalidate the stream."""
        mode = torch.cuda.get_sync_debug_mode()
        with catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            self._train_step.alone(shape)
        finally:
            torch.cuda.set_sync_debug_mode(mode)

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        usual = torch.cuda.current_stream()
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            usual.wait_stream(self._stream)


@contextmanager
def _generator_reset_on_failure(device: torch.device) -> Iterator[None]:
    """A failed capture leaves the generator marked as capturing, and eager dropout would then fail."""
    try:
        yield
    except BaseException:
        generator = torch.cuda.default_generators[device.index or 0]
        generator.graphsafe_set_state(generator.clone_state())
        raise


def limits_from(start: State, first: State, second: State) -> dict[str, float]:
    """From two eager steps on one batch."""
    limits = {}
    for part in start:
        least, most = (share * _distance(start[part], second[part]) for share in TOLERANCE)
        limits[part] = min(max(least, TIMES_THE_NOISE * _distance(first[part], second[part])), most)
    return limits


def _compare(eager: Outcome, replayed: Outcome, limits: dict[str, float]) -> None:
    if math.isfinite(eager.loss) and not math.isclose(eager.loss, replayed.loss, rel_tol=LOSS_TOLERANCE):
        raise ReplayDiffers(
            f"a replay differs from an eager step: its loss is {replayed.loss:.4g}, not {eager.loss:.4g}"
        )
    for part, limit in limits.items():
        if not (gap := _distance(eager.state[part], replayed.state[part])) <= limit:
            raise ReplayDiffers(
                f"a replay differs from an eager step by {gap:.2g} in the {part}, "
                f"where rounding explains {limit:.2g}"
            )


def _distance(first: list[Tensor], second: list[Tensor]) -> float:
    # Counters are left out: each would outweigh all the weights' movement.
    gaps = [
        (a.float() - b.float()).norm()
        for a, b in zip(first, second, strict=True)
        if a.is_floating_point() and a.dim()
    ]
    return torch.stack(gaps).norm().item() if gaps else 0.0
