"""The GPU benchmarks."""

import importlib.util
import statistics
from argparse import Namespace
from typing import Any

import torch

from benchmarks.arithmetic import matrix_product_rate, training_flops
from benchmarks.race import answer, print_table, race, spawn
from benchmarks.workspace import prepared


def gpu(options: Namespace) -> None:
    if not torch.cuda.is_available():
        print("\nGPU: not measured, since there is no CUDA device")
        return
    project, rate = prepared(options.cifar), matrix_product_rate(torch.device("cuda"))
    rows: list[list[object]] = []
    for variant in options.variants or ("resnext29", "resnet50"):

        def entry(
            contender: str, precision: str, compiled: bool = False, variant: str = variant
        ) -> dict[str, Any]:
            changes = {"runtime.device": "cuda", "precision": precision, "runtime.compile": compiled}
            return {
                "contender": contender,
                "project": project,
                "variant": variant,
                "changes": changes,
                "warm_up_steps": 10,
                "seconds": 1,
            }

        entries = {
            "Plain loop, fp16": entry("plain_loop", "fp16"),
            "Halftone, fp32": entry("halftone", "fp32"),
            "Halftone, fp16": entry("halftone", "fp16"),
            "Halftone, fp16, CUDA graphs": entry("halftone", "fp16", compiled=True),
        }
        if importlib.util.find_spec("lightning"):
            entries["Lightning, fp16"] = entry("lightning", "fp16")
        results = race(entries, options.rounds)
        for name, result in results.items():
            ratios = [
                f"{result.speed / results[base].speed:.2f}×"
                for base in ("Plain loop, fp16", "Halftone, fp32")
            ]
            share = f"{result.speed * training_flops(variant) / rate:.0%}"
            rows.append(
                [variant, name, result, *ratios, share, f"{result.cold_seconds:.0f}", f"{result.peak_mb:.0f}"]
            )
    header = [
        "Recipe",
        "Contender",
        "img/s",
        "Over plain",
        "Over fp32",
        "Share of fp16 rate",
        "Cold, s",
        "Peak, MB",
    ]
    print_table(f"Training on {torch.cuda.get_device_name()}", header, rows)

    rows = []
    for contender in ("halftone", "airbench"):
        if contender == "airbench" and not importlib.util.find_spec("airbench"):
            rows.append([contender, "not installed", ""])
            continue
        entry_fields = {"contender": contender, "project": project, "rounds": options.rounds}
        with spawn("benchmarks.time_to_accuracy", entry_fields) as process:
            runs = [answer(process) for _ in range(options.rounds)]
        seconds, top1 = ([run[key] for run in runs] for key in ("seconds", "top1"))
        rows.append(
            [
                contender,
                f"{statistics.median(seconds):.2f} ({min(seconds):.2f}–{max(seconds):.2f})",
                f"{statistics.mean(top1):.2%}",
            ]
        )
    print_table("speedrun by airbench's clock", ["Contender", "Seconds", "Top-1"], rows)
