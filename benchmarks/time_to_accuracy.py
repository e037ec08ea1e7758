"""Whole runs by the records' clock: whitening, training and one evaluation, after a warm-up run.

As in their scripts, start-up, compiling and moving the data to the device are left out.
"""

import logging
import time
from typing import Any

import torch

from benchmarks.contenders import path_of
from benchmarks.race import report
from benchmarks.workspace import job_for, params_with
from halftone.core.device.select import pick_device, synchronize, without_autotuning
from halftone.core.params import load_params
from halftone.data.loader.eval_loader import EvalLoader, aspects_of, by_own_aspect
from halftone.data.packed import PREPARED_DIR, PackedSplit
from halftone.inference.model import with_augmentation
from halftone.train.build import build_run
from halftone.train.checkpoints import Checkpoints
from halftone.train.interrupts import Interrupts
from halftone.train.job import Job
from halftone.train.trainer import Trainer


def timed_run(job: Job) -> dict[str, object]:
    run, test = build_run(job, pick_device(job.runtime.device)), PackedSplit(PREPARED_DIR, "test")
    run.runner.prepare(run.most_epochs)
    view = run.phases[-1].view
    loader = EvalLoader(test, view, by_own_aspect(aspects_of(test), view, 2000), run.device, resident_mb=1024)
    batches = [images for _, images in loader]
    trainer = Trainer(run, Checkpoints(job.work_dir), Interrupts(None))

    synchronize(run.device)
    started = time.perf_counter()
    run.step.network.whitening.fit(run.loader.first_images(job.recipe.init.whitening_images))
    trainer.fit()
    network = run.step.result.eval()
    # The number of unsure images differs from batch to batch.
    with torch.no_grad(), run.step.policy.forward(), without_autotuning():
        logits = torch.cat([with_augmentation(network, x, network(x), view) for x in batches])
    top1 = float((logits.argmax(1).cpu().numpy() == test.labels).mean())
    return {"seconds": time.perf_counter() - started, "top1": top1, "path": path_of(run)}


def measure(variant: str, changes: dict[str, Any], rounds: int) -> None:
    logging.disable(logging.INFO)
    key = f"recipes.{variant}"
    # The records keep their weights in fp16 too, and never adjust a loss scale.
    as_theirs = {f"{key}.half_weights": True, f"{key}.loss.scale": 2048, "runtime.log_every": 10**6}
    for seed in range(rounds + 1):
        params = params_with(as_theirs | changes | {"seed": seed}, load_params())
        result = timed_run(job_for(params, variant))
        if seed:
            report(**result)
