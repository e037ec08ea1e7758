"""Decides how a run's steps are launched: compiled or not, captured or eager. All give the same training."""

import logging
import time
import traceback
from collections.abc import Callable

import torch

from halftone.config.runtime import RuntimeSettings
from halftone.core.device.compiler import check_compiler
from halftone.core.device.memory import release_cached_memory
from halftone.data.loader.step_schedule import Step
from halftone.train.capture import Graphs
from halftone.train.memory import MemoryPlan
from halftone.train.rehearsal import Rehearsal, StepsOfAShape, shapes_of
from halftone.train.step import StepShape, TrainStep

log = logging.getLogger("halftone")

# Estimates by which `compile: auto` decides whether compiling saves more time than it costs.
SECONDS_TO_COMPILE_A_PHASE = 60
SHARE_THAT_COMPILING_SAVES = 0.25
# What `runtime.resident_mb: auto` allows a split where the free memory is not known.
USUAL_RESIDENT_MB = 2048


def resident_mb_at_first(runtime: RuntimeSettings, device: torch.device) -> int:
    """On a GPU, data is streamed until `StepRunner.prepare` knows what the step leaves free."""
    if device.type == "cuda":
        return 0
    return USUAL_RESIDENT_MB if runtime.resident_mb == "auto" else runtime.resident_mb


class StepRunner:
    def __init__(self, train_step: TrainStep, runtime: RuntimeSettings) -> None:
        self._train_step, self._runtime, self._device = train_step, runtime, train_step.device
        self._graphs: Graphs | None = None
        self.compiled = False
        self.fallbacks: list[str] = []
        # What the validation images may take on the device.
        self.validation_mb = resident_mb_at_first(runtime, self._device)

    def __call__(self, shape: StepShape) -> None:
        (self._graphs or self._train_step)(shape)

    @property
    def captured(self) -> bool:
        return self._graphs is not None

    def prepare(self, epochs: int) -> None:
        """Fit, compile and capture every shape ahead of the run's clock. The run's state does not change."""
        runtime, on_cuda = self._runtime, self._device.type == "cuda"
        if not (on_cuda or runtime.compile is True):
            return
        started, shapes = time.perf_counter(), shapes_of(self._train_step, epochs)
        rehearsal = Rehearsal(self._train_step)
        if on_cuda:
            memory = MemoryPlan(rehearsal, shapes)
            self._fit(memory)
        if runtime.compile is True:
            self._compile(rehearsal, shapes)
        if on_cuda and runtime.cuda_graphs:
            self._capture(rehearsal, shapes)
        may_compile = runtime.compile == "auto" and on_cuda and not runtime.deterministic
        if may_compile and self._compiling_repays(rehearsal, shapes):
            captures, self._graphs = self.captured, None
            release_cached_memory(self._device)
            self._compile(rehearsal, shapes)
            if captures:
                self._capture(rehearsal, shapes)
        if on_cuda:
            del memory
            release_cached_memory(self._device, collect=bool(self.fallbacks))
            torch.cuda.reset_peak_memory_stats(self._device)
        log.info(
            "Steps are %s and %s; preparing them took %.1f s.",
            "compiled" if self.compiled else "not compiled",
            f"replay CUDA graphs of {len(shapes)} shape(s)" if self.captured else "run eagerly",
            time.perf_counter() - started,
        )

    def _fit(self, memory: MemoryPlan) -> None:
        loader, limit = self._train_step.loader, self._runtime.resident_mb
        memory.choose_accumulation()
        if loader.accumulation > self._train_step.recipe.accumulation:
            self.fallbacks.append(
                f"a batch does not fit in the GPU's memory, so it is taken in {loader.accumulation} parts "
                f"(accumulation={loader.accumulation})"
            )
            log.info("Note: %s.", self.fallbacks[-1])
        most = float("inf") if limit == "auto" else limit * 2**20
        wanted = loader.resident_bytes()
        spare = memory.spare_bytes(wanted if wanted <= most else 0)
        if wanted <= min(spare, most):
            loader.keep_resident()
            spare -= wanted
        self.validation_mb = int(min(spare, most) // 2**20)

    def _compile(self, rehearsal: Rehearsal, shapes: list[StepsOfAShape]) -> None:
        def compile_all() -> None:
            self._train_step.set_compiled(True)
            for steps in shapes:
                rehearsal.take(steps.first)

        self.compiled = self._works_on_all(
            lambda: check_compiler(self._device),
            "torch.compile does not work here, so steps are not compiled",
        ) and self._works_on_all(compile_all, "the step could not be compiled, so it runs uncompiled")
        if not self.compiled:
            self._train_step.set_compiled(False)

    def _capture(self, rehearsal: Rehearsal, shapes: list[StepsOfAShape]) -> None:
        self._graphs = graphs = Graphs(rehearsal)
        consequence = "the step could not be captured as a CUDA graph, so it runs eagerly"
        if not self._works_on_all(lambda: graphs.capture(shapes), consequence):
            self._graphs = None

    def _compiling_repays(self, rehearsal: Rehearsal, shapes: list[StepsOfAShape]) -> bool:
        seconds = sum(steps.count * self._seconds_of(rehearsal, steps.first) for steps in shapes)
        (seconds,) = self._train_step.distributed.all_reduce_max(seconds)
        phases = len(self._train_step.loader.phases)
        return SHARE_THAT_COMPILING_SAVES * seconds > SECONDS_TO_COMPILE_A_PHASE * phases

    def _seconds_of(self, rehearsal: Rehearsal, step: Step) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # An eager step's first pass pays for autotuning.
        for _ in range(1 if self.captured else 2):
            with rehearsal.of(step) as shape:
                start.record()
                (self._graphs or self._train_step).alone(shape)
                end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000

    def _works_on_all(self, attempt: Callable[[], None], consequence: str) -> bool:
        """All workers take the same path, or their weights would drift apart."""
        cause = None
        try:
            attempt()
        except Exception as error:  # a GPU, a compiler or a custom network may refuse in any way
            log.debug("The cause in full:\n%s", traceback.format_exc())
            cause = _in_a_line(error)
        if causes := list(filter(None, self._train_step.distributed.all_gather(cause))):
            self.fallbacks.append(f"{consequence} ({causes[0]})")
            log.warning("warning: %s.", self.fallbacks[-1])
        return not causes


def _in_a_line(error: BaseException) -> str:
    # Dynamo's own first line says only which backend raised.
    error = getattr(error, "inner_exception", error)
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
