"""One job of benchmarks.kit: prepares its data, runs its contender on the card, and reports the figures."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import torch

from benchmarks import ROOT, contenders, record_scripts, time_to_accuracy
from benchmarks.arithmetic import training_flops
from benchmarks.kit.jobs import CIFAR_RECIPES, Job
from benchmarks.kit.photos import write_photos
from benchmarks.kit.sheets import write_batches
from benchmarks.race import report
from benchmarks.workspace import WORK, default_cifar, prepared

# Eighty steps an epoch at batch 256.
PHOTOS = 20_480
ROUNDS, RECORD_ROUNDS = 3, 5
# More steps than any loader works ahead, so that no window lives on batches from the wait for the first.
WARM_UP_STEPS = 40


def measure(job: Job, kit: str | None, cifar: str | None, rehearse: bool) -> None:
    changes = job.changes | {"runtime.device": "cuda"} | (_tiny(job) if rehearse else {})
    photos = None
    if job.data == "photos":
        count = 20 if rehearse else PHOTOS
        photos = write_photos(WORK / f"photos-{count}", count)
        # The few photos of a rehearsal would be stored as pixels.
        project = prepared(photos, {"data.storage": "jpeg"})
    else:
        # The scripts have their own batch sizes, of up to 2,000.
        small = {"limit": 2000 if job.script else 40} if rehearse else {}
        project = prepared(Path(cifar) if cifar else _unpacked(Path(kit)) if kit else default_cifar(), small)
    os.chdir(project)
    rounds = 1 if rehearse else RECORD_ROUNDS if job.table == "record" else ROUNDS
    if job.script:
        for figures in record_scripts.run_script(Path(job.script), project, rounds):
            report(**figures)
    elif job.contender == "halftone_record":
        time_to_accuracy.measure(job.variant, changes, rounds)
    else:
        entry = contenders.Entry(
            job.contender,
            str(project),
            job.variant,
            changes,
            image_folder=photos and str(photos / "train"),
            seconds=0 if rehearse else 2,
            warm_up_steps=1 if rehearse else WARM_UP_STEPS,
            rounds=rounds,
        )
        if job.variant in CIFAR_RECIPES and not job.is_peer:
            size = changes.get("data.image_size", 32)
            report(flops_an_image=training_flops(job.variant, size, built_for=size))
        contenders.main(entry)


def _unpacked(kit: Path) -> Path:
    folder = ROOT / ".work/kit-unpacked/cifar10"
    if not folder.is_dir():
        write_batches(kit / "sheets", unfinished := folder.with_suffix(".partial"))
        unfinished.rename(folder)
    return folder


def _tiny(job: Job) -> dict[str, Any]:
    """Small enough for the simulated card."""
    changes: dict[str, Any] = {"batch_size": 4 if job.data == "photos" else 20, "width": 0.125, "epochs": 1}
    if job.variant in ("probe", "finetune"):
        changes[f"recipes.{job.variant}.network.arguments"] = {"depth": 2, "embed_dim": 48}
    return changes


def main(job: dict[str, Any], **settings: Any) -> None:
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no CUDA device, so nothing was measured")
    try:
        measure(Job(**job), **settings)
    finally:
        # Last, so that this process has no context on the card while a record script runs.
        report(card=torch.cuda.get_device_name(), torch=str(torch.__version__), cores=os.cpu_count())


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
