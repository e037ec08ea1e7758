"""One contender's process: `python -m benchmarks.contenders ENTRY_JSON`, in a prepared project."""

import dataclasses
import itertools
import json
import logging
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.meter import Meter
from benchmarks.workspace import job_for, params_with
from halftone.core.params import load_params
from halftone.runtime.device import pick_device
from halftone.training.build import build_run
from halftone.training.checkpoints import Checkpoints
from halftone.training.interrupts import Interrupts
from halftone.training.job import Job
from halftone.training.step import StepShape
from halftone.training.trainer import Trainer


@dataclass(frozen=True)
class Entry:
    contender: str
    project: str
    variant: str
    changes: dict[str, Any] = field(default_factory=dict)
    # Techniques of Halftone's to take away.
    without: list[str] = field(default_factory=list)
    image_folder: str | None = None
    seconds: float = 2.0
    # The heap grows for the first few.
    warm_up_steps: int = 3


def take_away(techniques: list[str]) -> None:
    if "CPU convolutions" in techniques:
        patch.dict("halftone.runtime.cpu_kernels._REPLACEMENTS", clear=True).start()
    if "kept memory" in techniques:
        patch("halftone.runtime.device._keep_freed_memory").start()
    if "emulation" in techniques:
        patch("halftone.runtime.precision.has_half_kernels", return_value=True).start()
    if "channels-last" in techniques:
        patch.object(torch, "channels_last", torch.contiguous_format).start()


def halftone(job: Job, device: torch.device, meter: Meter) -> None:
    run = build_run(job, device)
    run.runner.prepare(run.most_epochs)
    if run.runner.fallbacks:
        print(f"{job.name}: {'; '.join(run.runner.fallbacks)}", file=sys.stderr)

    class TimedRunner:
        captured, compiled = run.runner.captured, run.runner.compiled

        def __call__(self, shape: StepShape) -> None:
            run.runner(shape)
            meter.tick(shape.size)

    timed = dataclasses.replace(run, runner=TimedRunner())
    trainer = Trainer(timed, Checkpoints(job.work_dir), Interrupts(None))
    for epoch in itertools.cycle(range(run.recipe.epochs)):
        trainer.train_steps(run.timeline.steps(epoch))


def halftone_loader(job: Job, device: torch.device, meter: Meter) -> None:
    run = build_run(job, device)
    for epoch in itertools.count():
        for (batch,) in run.loader.batches(run.timeline.steps(epoch)):
            meter.tick(len(batch.images))


def main(entry: Entry) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    key = f"recipes.{entry.variant}"
    # One phase and whole batches, as the peers have; a small rate keeps every contender's numbers ordinary.
    steady = {f"{key}.phases": [], f"{key}.drop_last": True, f"{key}.stop.target": None, f"{key}.quick": {}}
    steady |= {f"{key}.optimizer.lr_scale": 0.03, "runtime.checkpoint_seconds": 1e9}
    steady |= {f"{key}.init.whitening_bias_epochs": 1e9}
    job = job_for(params_with(steady | entry.changes, load_params()), entry.variant)
    device = pick_device(job.runtime.device)
    meter = Meter(device, entry.seconds, entry.warm_up_steps)
    if entry.contender.startswith("halftone"):
        take_away(entry.without)
        {"halftone": halftone, "halftone_loader": halftone_loader}[entry.contender](job, device, meter)
    else:
        from benchmarks.peers import Peer

        getattr(Peer(job, device, Path(entry.image_folder) if entry.image_folder else None), entry.contender)(
            meter
        )


if __name__ == "__main__":
    main(Entry(**json.loads(sys.argv[1])))
