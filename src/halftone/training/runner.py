"""Decides how a run's steps are launched: compiled or not, captured or eager. All give the same training."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from halftone.config.runtime import RuntimeSettings
from halftone.loading.timeline import Step
from halftone.runtime.compiler import check_compiler
from halftone.training.capture import Graphs, rehearsal
from halftone.training.step import StepShape, TrainStep

log = logging.getLogger("halftone")

# Estimates, by which `compile: auto` weighs the time that the steps take on the card at hand.
SECONDS_TO_COMPILE_A_PHASE = 60
SHARE_THAT_COMPILING_SAVES = 0.25


@dataclass
class _Steps:
    """A run's steps of one shape."""

    first: Step
    # The last of them in the same epoch.
    other: Step
    count: int = 0


class StepRunner:
    def __init__(self, train_step: TrainStep, runtime: RuntimeSettings) -> None:
        self._train_step, self._runtime = train_step, runtime
        self._launch: Callable[[StepShape], None] = train_step
        self.compiled = False
        self.fallbacks: list[str] = []

    def __call__(self, shape: StepShape) -> None:
        self._launch(shape)

    @property
    def captured(self) -> bool:
        return self._launch is not self._train_step

    def prepare(self, epochs: int) -> None:
        """Compile and capture every shape of the run ahead of its clock. The run's state does not change."""
        runtime, on_cuda = self._runtime, self._train_step.device.type == "cuda"
        captures = runtime.cuda_graphs and on_cuda and self._train_step.distributed.size == 1
        may_compile = runtime.compile == "auto" and on_cuda and not runtime.deterministic
        if not (captures or may_compile or runtime.compile is True):
            return
        started, shapes = time.perf_counter(), self._shapes(epochs)
        if runtime.compile is True:
            self._compile(shapes)
        if captures:
            self._capture(shapes)
        if may_compile and self._compiling_repays(shapes):
            captures, self._launch = self.captured, self._train_step
            self._compile(shapes)
            if captures:
                self._capture(shapes)
        log.info(
            "Steps are %s and %s; preparing them took %.1f s.",
            "compiled" if self.compiled else "not compiled",
            f"replay {len(shapes)} CUDA graph(s)" if self.captured else "run eagerly",
            time.perf_counter() - started,
        )

    def _shapes(self, epochs: int) -> list[_Steps]:
        timeline, found = self._train_step.loader.timeline, dict[StepShape, _Steps]()
        # Epochs past the schedule's end are all alike, and a target may well spare them.
        for epoch in range(min(epochs, timeline.epochs + 1)):
            for step in timeline.steps(epoch):
                steps = found.setdefault(self._train_step.shape_of(step), _Steps(step, step))
                steps.count += epoch < timeline.epochs
                if epoch == steps.first.epoch:
                    steps.other = step
        return list(found.values())

    def _compile(self, shapes: list[_Steps]) -> None:
        train_step, problem = self._train_step, None
        try:
            check_compiler(train_step.device)
        except Exception as error:  # Dynamo, Inductor and Triton raise many kinds
            problem = error
        if train_step.distributed.all_reduce_max(problem is not None)[0]:
            self._fall_back("torch.compile does not work here, so steps are not compiled", problem)
            return
        train_step.set_compiled(True)
        try:
            for steps in shapes:
                with rehearsal(train_step, steps.first) as shape:
                    train_step(shape)
            self.compiled = True
        except Exception as error:
            if train_step.distributed.size > 1:  # the others may be inside a collective
                raise
            train_step.set_compiled(False)
            self._fall_back("the step could not be compiled, so it runs uncompiled", error)

    def _capture(self, shapes: list[_Steps]) -> None:
        try:
            self._launch = graphs = Graphs(self._train_step)
            for steps in shapes:
                graphs.capture(steps.first, steps.other)
        except Exception as error:  # a real card or a custom network may refuse in any way
            self._launch = self._train_step
            self._fall_back("the step could not be captured as a CUDA graph, so it runs eagerly", error)

    def _compiling_repays(self, shapes: list[_Steps]) -> bool:
        seconds = sum(steps.count * self._seconds_of(steps.first) for steps in shapes)
        (seconds,) = self._train_step.distributed.all_reduce_max(seconds)
        phases = len(self._train_step.loader.phases)
        return SHARE_THAT_COMPILING_SAVES * seconds > SECONDS_TO_COMPILE_A_PHASE * phases

    def _seconds_of(self, step: Step) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # An eager step's first pass pays for autotuning.
        for _ in range(1 if self.captured else 2):
            with rehearsal(self._train_step, step) as shape:
                start.record()
                self._launch(shape)
                end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000

    def _fall_back(self, consequence: str, error: Exception | None) -> None:
        cause = "on another worker" if error is None else str(error).strip().partition("\n")[0][:300]
        self.fallbacks.append(f"{consequence} ({cause or type(error).__name__})")
        log.warning("warning: %s.", self.fallbacks[-1])
        log.debug("The cause in full:", exc_info=error)
