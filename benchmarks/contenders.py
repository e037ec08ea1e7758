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

import numpy as np
import torch
from torch import Tensor

from benchmarks.meter import Meter
from benchmarks.workspace import job_for, params_with
from halftone.core.device.select import memory_format, pick_device
from halftone.core.params import load_params
from halftone.data.loader.geometry import fit_phases
from halftone.data.loader.step_schedule import MicroBatch
from halftone.data.loader.train_loader import TrainLoader
from halftone.data.packed import PackedSplit
from halftone.features.extract import Extractor, parts_of
from halftone.features.tables import image_keys
from halftone.features.views import request_of, views_of
from halftone.project.plan.sources import with_sources
from halftone.task import Batch
from halftone.train.build import Run, build_run
from halftone.train.checkpoints import Checkpoints
from halftone.train.interrupts import Interrupts
from halftone.train.job import Job
from halftone.train.step import StepShape
from halftone.train.trainer import Trainer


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
    # For a contender that takes no turns.
    rounds: int | None = None


def take_away(techniques: list[str]) -> None:
    if "CPU convolutions" in techniques:
        patch.dict("halftone.core.device.cpu_kernels._REPLACEMENTS", clear=True).start()
    if "kept memory" in techniques:
        patch("halftone.core.device.select._keep_freed_memory").start()
    if "emulation" in techniques:
        patch("halftone.core.device.precision.has_half_kernels", return_value=True).start()
    if "channels-last" in techniques:
        patch.object(torch, "channels_last", torch.contiguous_format).start()


def path_of(run: Run) -> str:
    """How the steps really ran, which may not be how they were asked to."""
    runner = run.runner
    words = ["compiled"] * runner.compiled + ["captured" if runner.captured else "eager"]
    words += ["resident" if run.loader.is_resident else "streamed"]
    return "; ".join([", ".join(words), *runner.fallbacks])


def halftone(job: Job, device: torch.device, meter: Meter) -> None:
    _train(build_run(job, device), meter)


def halftone_synthetic(job: Job, device: torch.device, meter: Meter) -> None:
    """The same step on one batch that is already on the device: no reading, copying or augmenting."""

    def batch(loader: TrainLoader, slot: Tensor, phase: int, size: int, share: MicroBatch) -> Batch:
        return Batch(images[share.positions], labels[share.positions], share.counted)

    data = PackedSplit(job.data_dir, "train").info
    (phase,) = fit_phases(job.recipe, data, job.plan.image_size)
    images = torch.randn(phase.batch_size, 3, *[phase.view.input_size] * 2, device=device)
    images = images.contiguous(memory_format=memory_format(device))
    labels = torch.arange(phase.batch_size, device=device) % len(data.classes)
    with patch.multiple(TrainLoader, batch=batch, feed=lambda _, steps: iter(steps)):
        _train(build_run(job, device), meter, "synthetic")


def halftone_features(job: Job, device: torch.device, meter: Meter) -> None:
    split = PackedSplit(job.data_dir, "train")
    planned = with_sources(job.plan, job.variant)
    extractor = Extractor(views_of(request_of(planned), split.info, "", "")[0], job.runtime, device)
    parts = parts_of([split], np.unique(image_keys(split)))
    # A tick is a part of the table, which is many batches.
    meter.warm_up_steps = min(meter.warm_up_steps, 4)
    while True:
        for table in extractor.tables(parts):
            meter.tick(len(table.keys))


def _train(run: Run, meter: Meter, source: str = "streamed") -> None:
    run.runner.prepare(run.most_epochs)
    if run.runner.fallbacks:
        print(f"{run.job.name}: {'; '.join(run.runner.fallbacks)}", file=sys.stderr)
    meter.notes["path"] = path_of(run).replace("streamed", source, 1)

    class TimedRunner:
        def __getattr__(self, name: str) -> Any:
            return getattr(run.runner, name)

        def __call__(self, shape: StepShape) -> None:
            run.runner(shape)
            meter.tick(shape.size)

    timed = dataclasses.replace(run, runner=TimedRunner())
    trainer = Trainer(timed, Checkpoints(run.job.work_dir), Interrupts(None))
    for epoch in itertools.cycle(range(run.recipe.epochs)):
        trainer.train_steps(run.schedule.steps(epoch))


def halftone_loader(job: Job, device: torch.device, meter: Meter) -> None:
    run = build_run(job, device)
    for epoch in itertools.count():
        for (batch,) in run.loader.batches(run.schedule.steps(epoch)):
            meter.tick(len(batch.images))


OWN = {
    contender.__name__: contender
    for contender in (halftone, halftone_synthetic, halftone_features, halftone_loader)
}


def main(entry: Entry) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    key = f"recipes.{entry.variant}"
    # One phase and whole batches, as the peers have; a small rate keeps every contender's numbers ordinary.
    steady = {f"{key}.phases": [], f"{key}.drop_last": True, f"{key}.stop.target": None}
    steady |= {f"{key}.optimizer.lr_scale": 0.03, "runtime.checkpoint_seconds": 1e9}
    steady |= {f"{key}.init.whitening_bias_epochs": 1e9}
    if entry.variant == "probe":  # which takes no steps
        steady = {}
    job = job_for(params_with(steady | entry.changes, load_params()), entry.variant)
    device = pick_device(job.runtime.device)
    meter = Meter(device, entry.seconds, entry.warm_up_steps, entry.rounds)
    if entry.contender in OWN:
        take_away(entry.without)
        OWN[entry.contender](job, device, meter)
    else:
        from benchmarks.peers import Peer

        getattr(Peer(job, device, Path(entry.image_folder) if entry.image_folder else None), entry.contender)(
            meter
        )


if __name__ == "__main__":
    main(Entry(**json.loads(sys.argv[1])))
