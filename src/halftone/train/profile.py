"""Profiles a few real steps and a validation pass of one variant."""

from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.profiler import ProfilerActivity

from halftone.core.device import ranges
from halftone.core.device.select import pick_device
from halftone.core.files import atomic_path
from halftone.train.build import build_run
from halftone.train.checkpoints import Checkpoints
from halftone.train.interrupts import Interrupts
from halftone.train.job import Job
from halftone.train.trainer import Trainer

WARM_UP_STEPS = 2
PROFILED_STEPS = 8
STEP_PARTS = ("data load", "copy", "zero grad", "forward", "backward", "optimiser")


def profile_steps(job: Job, trace_file: Path) -> dict[str, float]:
    """Mean milliseconds a step in each part. Writes a trace that Perfetto opens.

    The steps run eagerly, since a graph's replay has no parts.
    """
    runtime = job.runtime.model_copy(update={"checkpoint_seconds": float("inf"), "cuda_graphs": False})
    run = build_run(job.model_copy(update={"runtime": runtime}), pick_device(runtime.device))
    run.runner.prepare(epochs=1)
    steps = run.schedule.steps(0)
    profiled = steps[WARM_UP_STEPS : WARM_UP_STEPS + PROFILED_STEPS] or steps
    on_gpu = run.device.type == "cuda"
    with TemporaryDirectory() as scratch:
        trainer = Trainer(run, Checkpoints(Path(scratch)), Interrupts(None))

        def short_run() -> None:
            with ranges.recording(run.device), ranges.profile_range("run"):
                with ranges.profile_range("epoch"):
                    trainer.train_steps(profiled)
                trainer.validate(profiled[-1].phase)

        trainer.train_steps(steps[:WARM_UP_STEPS])
        # A pass of its own for Nsight, which cannot share the GPU's counters with torch.profiler.
        if on_gpu:
            with torch.autograd.profiler.emit_nvtx() if runtime.profile_operators else nullcontext():
                short_run()
        activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_gpu else [])]
        with torch.profiler.profile(
            activities=activities, record_shapes=runtime.profile_operators
        ) as profiler:
            short_run()
    with atomic_path(trace_file) as partial:
        profiler.export_chrome_trace(str(partial))

    totals: dict[str, float] = defaultdict(float)
    for event in profiler.events():
        parent = event.cpu_parent.name if event.cpu_parent else None
        if event.name in STEP_PARTS and parent in ("step", "data load"):
            totals[event.name] += event.cpu_time_total
            if parent == "data load":
                totals[parent] -= event.cpu_time_total
    return {part: round(totals[part] / 1000 / len(profiled), 3) for part in STEP_PARTS}
