"""Trying steps ahead of a run, to measure, compile or capture them, and undoing each one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor

from halftone.data.loader.step_schedule import Step
from halftone.train.step import StepShape, TrainStep

State = dict[str, list[Tensor]]


@dataclass
class StepsOfAShape:
    first: Step
    # The last of them in the same epoch.
    other: Step
    count: int = 0


@dataclass(frozen=True)
class Outcome:
    state: State
    loss: float


class Rehearsal:
    """Its copies of the state lie on the host, where they take none of the memory that steps need.

    No rehearsed step exchanges gradients, so a failure on one worker leaves no other waiting.
    """

    def __init__(self, train_step: TrainStep) -> None:
        self.train_step = train_step
        self.start = self._state()

    @contextmanager
    def of(self, step: Step) -> Iterator[StepShape]:
        train_step = self.train_step
        try:
            (shape,) = train_step.feed([step])
            # A scale that overflows would skip the update, and leave nothing to compare.
            train_step.scale.value.fill_(1)
            yield shape
        finally:
            train_step.zero_grad()
            for part, tensors in train_step.state().items():
                for live, saved in zip(tensors.values(), self.start[part], strict=True):
                    live.detach().copy_(saved)

    def take(self, step: Step) -> None:
        with self.of(step) as shape:
            self.train_step.alone(shape)

    def outcome(self, step: Step, take: Callable[[StepShape], None]) -> Outcome:
        with self.of(step) as shape:
            take(shape)
            return Outcome(self._state(), self.train_step.read_stats(0, 1)[0].sums["loss"])

    def _state(self) -> State:
        return {
            part: [tensor.detach().to("cpu", copy=True) for tensor in tensors.values()]
            for part, tensors in self.train_step.state().items()
        }


def shapes_of(train_step: TrainStep, epochs: int) -> list[StepsOfAShape]:
    """Those with the most pixels come first."""
    schedule, found = train_step.loader.schedule, dict[StepShape, StepsOfAShape]()
    # Epochs past the schedule's end are all alike, and a target may well spare them.
    for epoch in range(min(epochs, schedule.epochs + 1)):
        for step in schedule.steps(epoch):
            steps = found.setdefault(train_step.shape_of(step), StepsOfAShape(step, step))
            steps.count += epoch < schedule.epochs
            if epoch == steps.first.epoch:
                steps.other = step

    def pixels(steps: StepsOfAShape) -> int:
        return steps.first.size * schedule.phases[steps.first.phase].view.input_size ** 2

    return sorted(found.values(), key=pixels, reverse=True)
