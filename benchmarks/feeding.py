"""How fast the host feeds photos to a network that costs nothing: `python -m benchmarks.feeding`.

Both sides train on the same JPEGs of ImageNet's sizes, with a random resized crop to 224 px, a flip and
normalisation. Each runs alone and without pauses, so that no queue fills while the clock is stopped.
"""

import argparse
import statistics
import time
from contextlib import chdir
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmarks.kit.photos import write_photos
from benchmarks.race import Result, answer, print_table, spawn
from benchmarks.workspace import WORK, job_for, params_with, prepared
from halftone.core.machine import usable_cores
from halftone.core.params import load_params
from halftone.train.build import build_run
from halftone.train.validation import Validator

FREE_NETWORK = """
from torch import nn


class Free(nn.Linear):
    def __init__(self, num_classes):
        super().__init__(3, num_classes)

    def forward(self, images):
        return super().forward(images[:, :, 0, 0])
"""
RECIPE = {
    "network": {"name": "custom", "factory": "custom.free:Free"},
    "epochs": 100,
    "batch_size": 64,
    "image_size": 224,
    "optimizer": {"name": "sgd", "lr": 0.01},
    "schedule": {"name": "constant"},
    "augment": {"crop": "resized"},
    "evaluation": {"resize_ratio": 1.14, "batch_size": 64},
}
FREE = {"recipes.free": RECIPE, "runtime.device": "cpu", "precision": "fp32"}
# Data of over 2 GiB, which is what needs a fast loader, is stored so.
STORAGE = {"data.storage": "jpeg", "data.val_fraction": 0.1}


def project_of(photos: Path, changes: dict[str, Any]) -> Path:
    project = prepared(photos, STORAGE | changes)
    (project / "custom").mkdir(exist_ok=True)
    (project / "custom/free.py").write_text(FREE_NETWORK)
    return project


def timed(entry: dict[str, Any], seconds: float) -> tuple[float, float]:
    """img/s, and the most MB that one of its loader processes holds."""
    with spawn(
        "benchmarks.contenders", entry | {"variant": "free", "rounds": 2, "seconds": seconds}
    ) as process:
        *_, figures = (answer(process) for _ in range(3))
        loaders = psutil.Process(process.pid).children()
        largest = max((loader.memory_info().rss for loader in loaders), default=0)
        return statistics.mean([figures["images_per_s"], answer(process)["images_per_s"]]), largest / 2**20


def training(photos: Path, rounds: int, seconds: float) -> None:
    project, cores = project_of(photos, {}), usable_cores()

    def ours(processes: int, folder: Path = project) -> dict[str, Any]:
        changes = FREE | {"runtime.loader_processes": processes}
        return {"contender": "halftone", "project": folder, "changes": changes}

    peer = f"DataLoader, {cores} processes"
    entries = {
        peer: {
            "contender": "plain_loop",
            "project": project,
            "changes": FREE,
            "image_folder": photos / "train",
        },
        **{f"Halftone, {count} process(es)": ours(count) for count in sorted({1, 2, cores})},
        f"Halftone, {cores} processes, a tenth of the photos": ours(
            cores, project_of(photos, {"limit": 300})
        ),
    }
    results = {name: Result(0) for name in entries}
    for _ in range(rounds):
        for name, entry in entries.items():
            speed, results[name].peak_mb = timed(entry, seconds)
            results[name].speeds.append(speed)
    bases = results[peer].speed, results["Halftone, 1 process(es)"].speed
    rows: list[list[object]] = [
        [name, result, *(f"{result.speed / base:.2f}×" for base in bases), f"{result.peak_mb:.0f}"]
        for name, result in results.items()
    ]
    header = ["Loader", "img/s", "Over DataLoader", "Over one process", "A process's resident MB"]
    print_table("Training from JPEGs at 224 px", header, rows)


def validation(photos: Path) -> None:
    def cpu_seconds() -> float:
        return time.process_time() + sum(sum(own.cpu_times()[:2]) for own in psutil.Process().children())

    with chdir(project_of(photos, {})):
        params = params_with(FREE | {"runtime.resident_mb": 0}, load_params())
        run = build_run(job_for(params, "free"), torch.device("cpu"))
        validator, passes = Validator(run), []
        for _ in range(6):
            started = cpu_seconds()
            validator.score(run.phases[0].view)
            passes.append(1000 * (cpu_seconds() - started) / len(run.val))
    row: list[object] = [f"{passes[0]:.2f}", f"{statistics.median(passes[1:]):.2f}"]
    print_table(
        "CPU milliseconds for a validation image that is not resident", ["First epoch", "Later"], [row]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.feeding", description=__doc__)
    parser.add_argument(
        "--photos", type=Path, help="with class folders in train/; by default, synthetic ones"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="of each of a round's two windows")
    options = parser.parse_args()
    photos = options.photos.resolve() if options.photos else write_photos(WORK / "feeding-photos", 3000)
    training(photos, options.rounds, options.seconds)
    validation(photos)


if __name__ == "__main__":
    main()
