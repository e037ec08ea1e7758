"""Which positions of which epoch each step trains on, and where it stands in the schedule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from halftone.core.errors import HalftoneError
from halftone.data.loader.geometry import FittedPhase

# BatchNorm cannot train on one value a channel.
SMALLEST_BATCH = 2


@dataclass(frozen=True)
class Step:
    index: int
    epoch: int
    phase: int
    # The global batch, as positions in the epoch's order.
    start: int
    stop: int
    # Where the step stands in the recipe's schedule, and how far it moves on, in epochs. A schedule that is
    # written for more epochs than the run has is squeezed into the run.
    position: float
    advance: float

    @property
    def size(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class _Span:
    """The part of an epoch that lies in one phase."""

    epoch: int
    phase: int
    start: int
    stop: int
    steps: int


class StepSchedule:
    def __init__(
        self, phases: Sequence[FittedPhase], schedule_epochs: int, epochs: int, images: int, drop_last: bool
    ) -> None:
        if images < SMALLEST_BATCH * (len(phases) if epochs < len(phases) else 1):
            raise HalftoneError(
                f"{images} training image(s) are too few: raise `limit` or `epochs`, or add images"
            )
        self.phases, self.epochs, self.images, self.drop_last = phases, epochs, images, drop_last
        self._marks = [*(phase.from_epoch for phase in phases), schedule_epochs]
        self._spans = [
            self._span(epoch, phase, max(first - epoch * images, 0), min(last - epoch * images, images))
            for phase, (first, last) in enumerate(pairwise(self._phase_bounds()))
            for epoch in range(first // images, math.ceil(last / images))
        ]
        self._phase_steps = [
            sum(s.steps for s in self._spans if s.phase == phase) for phase in range(len(phases))
        ]
        self.total_steps = sum(self._phase_steps)

    def most_steps(self) -> int:
        """An upper bound on the steps in one epoch."""
        return self.images // min(phase.batch_size for phase in self.phases) + len(self.phases)

    def steps(self, epoch: int) -> list[Step]:
        """Epochs past the last repeat the last phase at the schedule's end."""
        spans = [span for span in self._spans if span.epoch == epoch]
        index = sum(span.steps for span in self._spans if span.epoch < epoch)
        if not spans:
            spans = [self._span(epoch, len(self.phases) - 1, 0, self.images)]
            index += (epoch - self.epochs) * spans[0].steps
        steps = []
        for span in spans:
            size, count = self.phases[span.phase].batch_size, self._phase_steps[span.phase]
            begin, end = self._marks[span.phase : span.phase + 2]
            for number in range(span.steps):
                start = span.start + number * size
                takes_rest = number == span.steps - 1 and not self.drop_last
                stop = span.stop if takes_rest else min(start + size, span.stop)
                done = min(index - sum(self._phase_steps[: span.phase]), count)
                position = begin + (end - begin) * done / count
                steps.append(Step(index, epoch, span.phase, start, stop, position, (end - begin) / count))
                index += 1
        return steps

    def _span(self, epoch: int, phase: int, start: int, stop: int) -> _Span:
        whole, rest = divmod(stop - start, self.phases[phase].batch_size)
        return _Span(
            epoch, phase, start, stop, max(1, whole + (rest >= SMALLEST_BATCH and not self.drop_last))
        )

    def _phase_bounds(self) -> list[int]:
        """In images seen. Phases change between epochs where there are enough epochs, else within them."""
        count = len(self.phases)
        parts = 1 if self.epochs >= count else min(self.images // SMALLEST_BATCH, self._marks[-1])
        total = self.epochs * parts
        bounds = [0]
        for phase in range(1, count):
            wanted = round(total * self._marks[phase] / self._marks[-1])
            bounds.append(min(max(wanted, bounds[-1] + 1), total - (count - phase)))
        return [bound * self.images // parts for bound in (*bounds, total)]


@dataclass(frozen=True)
class MicroBatch:
    """One with too few images for BatchNorm is padded with neighbours, which the loss does not count."""

    positions: slice
    counted: slice


def micro_batches(size: int, rank: int, workers: int, accumulation: int) -> list[MicroBatch]:
    """Positions are within the global batch of `size` images."""
    accumulation = max(1, min(accumulation, size // (SMALLEST_BATCH * workers)))
    parts = workers * accumulation
    result = []
    for part in range(rank * accumulation, (rank + 1) * accumulation):
        first, last = size * part // parts, size * (part + 1) // parts
        start = min(first, size - SMALLEST_BATCH)
        result.append(
            MicroBatch(slice(start, max(last, start + SMALLEST_BATCH)), slice(first - start, last - start))
        )
    return result
