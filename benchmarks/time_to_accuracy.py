"""Whole `speedrun` runs by airbench's clock: whitening, training and one evaluation, after a warm-up run.

Start-up, compiling and moving the data to the device are left out, on both sides.
"""

import json
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.race import report
from benchmarks.workspace import params_with
from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.formats.packed import PREPARED_DIR, PackedSplit, Split
from halftone.inference.model import with_augmentation
from halftone.loading.eval_loader import EvalLoader, aspects_of, by_own_aspect
from halftone.runtime.device import pick_device, synchronize
from halftone.training.checkpoints import Checkpoints
from halftone.training.distributed import Distributed
from halftone.training.interrupts import Interrupts
from halftone.training.job import Job
from halftone.training.trainer import Trainer

# Prepares a run off the clock, and returns the timed part, which gives top-1.
Contender = Callable[[int, dict[str, Any]], Callable[[], float]]


def halftone(seed: int, changes: dict[str, Any]) -> Callable[[], float]:
    fastest = {"precision": "fp16", "runtime.compile": True, "recipes.speedrun.half_weights": True}
    fastest |= {"recipes.speedrun.loss.scale": 2048, "seed": seed}
    job = Job.from_params(params_with(fastest | changes, load_params()), RunName("speedrun"))
    setup, test = Setup(job, pick_device(job.runtime.device)), PackedSplit(PREPARED_DIR, "test")
    view, network = setup.phases[0].view, setup.learner.network
    setup.loader.resident(setup.phases[0])
    loader = EvalLoader(
        test, view, by_own_aspect(aspects_of(test), view, 2000), setup.device, resident_mb=1024
    )
    trainer = Trainer(setup, Distributed(), Checkpoints(job.work_dir), Interrupts(None))

    def run() -> float:
        network.whitening.fit(setup.loader.first_images(job.recipe.init.whitening_images))
        trainer.run()
        network.eval()
        with torch.no_grad(), setup.learner.arithmetic.forward():
            logits = torch.cat([with_augmentation(network, x, network(x), view.tta) for _, x in loader])
        return float((logits.argmax(1).cpu().numpy() == test.labels).mean())

    return run


def airbench(seed: int, changes: dict[str, Any]) -> Callable[[], float]:
    """The package's `train94`, on the same pixels. It loads its test set itself, so that is done for it."""
    import airbench
    from airbench.lib_airbench94 import hyp

    name: Split
    Path("cifar10").mkdir(exist_ok=True)
    for name in ("train", "test"):
        if not Path(f"cifar10/{name}.pt").exists():
            split = PackedSplit(PREPARED_DIR, name)
            images = torch.from_numpy(np.stack([split.pixels(row) for row in range(len(split))]))
            content = {
                "images": images,
                "labels": torch.from_numpy(split.labels),
                "classes": split.info.classes,
            }
            torch.save(content, f"cifar10/{name}.pt")
    torch.manual_seed(seed)
    train = airbench.CifarLoader("cifar10", batch_size=hyp["opt"]["batch_size"], aug=hyp["aug"], altflip=True)
    test, network = airbench.CifarLoader("cifar10", train=False, batch_size=2000), airbench.make_net94()

    def run() -> float:
        original, airbench.utils.CifarLoader = airbench.utils.CifarLoader, lambda *_, **__: test
        trained = airbench.train94(train, make_net=lambda: network, verbose=False)
        airbench.utils.CifarLoader = original
        return airbench.evaluate(trained, test, tta_level=2)

    return run


def main(entry: dict[str, Any]) -> None:
    logging.disable(logging.INFO)
    contender: Contender = {"halftone": halftone, "airbench": airbench}[entry["contender"]]
    device = pick_device("auto")
    for seed in range(entry["rounds"] + 1):
        run = contender(seed, entry.get("changes", {}))
        synchronize(device)
        started = time.perf_counter()
        top1 = run()
        if seed:
            report(seconds=time.perf_counter() - started, top1=top1)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
