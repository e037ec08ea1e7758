"""The memory of eager and of captured steps at ImageNet's sizes: `python -m benchmarks.memory`.

It is counted on the simulated card by the rules of torch's allocator, and no large operator is computed.
cuDNN's workspaces and CUDA's own memory are not in it.
"""

import argparse
import json
import logging
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from benchmarks import ROOT
from benchmarks.race import answer, print_table, report, spawn
from benchmarks.workspace import WORK, job_for, params_with, prepared
from halftone.core.params import load_params
from halftone.train.build import build_run
from halftone.train.memory import MemoryPlan

VARIANTS = ("fast_resnet", "proxyless", "vgg16_imagenet")
# More than fast_resnet's largest batch, so that each phase also has a short one.
PHOTOS = 2000


def plain_photos() -> Path:
    """Only their sizes matter."""
    folder = WORK / "plain-photos"
    if not folder.is_dir():
        for number, colour in enumerate(np.random.default_rng(0).integers(0, 256, (PHOTOS + 2, 3)).tolist()):
            path = folder / ("train" if number < PHOTOS else "test") / f"class-{number % 2}/{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (469, 352), tuple(colour)).save(path)
    return folder


def measured(variant: str, captured: bool) -> dict[str, Any]:
    project = prepared(plain_photos(), {"data.storage": "jpeg"})
    entry = {"contender": "memory", "project": project, "variant": variant, "captured": captured}
    with spawn("benchmarks.memory", entry, ROOT / "tests/card") as process:
        return answer(process)


def measure(entry: dict[str, Any]) -> None:
    from simulated_card import hollow
    from simulated_card.allocator import allocator

    hollow.IS_ON = True
    logging.disable(logging.INFO)
    changes = {"runtime.device": "cuda", "runtime.cuda_graphs": entry["captured"], "runtime.resident_mb": 0}
    changes |= {"precision": "fp16", f"recipes.{entry['variant']}.stop.target": None}
    run = build_run(job_for(params_with(changes, load_params()), entry["variant"]), torch.device("cuda", 0))
    # Nothing that preparing reserves may drop out of the peak.
    torch.cuda.reset_peak_memory_stats = lambda *_: None
    # The margins that are held back while preparing would flatter the ratio.
    with patch.object(MemoryPlan, "_hold_back"):
        run.runner.prepare(run.most_epochs)
    peaks = {"gigabytes": allocator.peak_reserved / 2**30, "tensors": allocator.peak_allocated / 2**30}
    report(**peaks, captured=run.runner.captured, accumulation=run.loader.accumulation)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--variants", nargs="+", default=VARIANTS)
    options, rows = parser.parse_args(), list[list[object]]()
    for variant in options.variants:
        eager, captured = (measured(variant, graphs) for graphs in (False, True))
        ratio = (
            f"{captured['gigabytes'] / eager['gigabytes']:.2f}×" if captured["captured"] else "not captured"
        )
        sizes = [f"{own['gigabytes']:.1f}" for own in (eager, captured)]
        rows.append([variant, f"{eager['tensors']:.1f}", *sizes, ratio])
    header = ["Recipe", "Tensors", "Reserved, eager", "Reserved, captured", "Ratio"]
    print_table("GiB at most, on the simulated card", header, rows)


if __name__ == "__main__":
    measure(json.loads(sys.argv[1])) if sys.argv[1:2] and sys.argv[1].startswith("{") else main()
