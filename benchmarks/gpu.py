"""The GPU benchmarks. Each table is printed as soon as it is measured."""

import statistics
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from benchmarks.arithmetic import peak_rate, training_flops
from benchmarks.race import PEERS, answer, print_table, race, spawn
from benchmarks.record_scripts import run_script
from benchmarks.workspace import prepared

VARIANTS = ("resnet50", "speedrun", "resnext29", "vgg16", "fast_resnet", "proxyless")
# Small enough for the simulated card.
REHEARSAL = {"limit": 60, "batch_size": 20, "width": 0.125, "epochs": 1}


def gpu(options: Namespace) -> None:
    if not _has_card():
        return
    rate = peak_rate(torch.device("cuda"), torch.float16, 64 if options.rehearse else 8192)
    for variant in options.variants or VARIANTS:
        fp32_speed = None
        for precision in ("fp32", "fp16", "bf16"):
            entries = {"Halftone": _entry(options, "halftone", variant, precision)}
            # Compiling takes about a minute for each contender, so it is tried in one precision.
            if precision == "fp16":
                entries["Halftone, compiled"] = _entry(options, "halftone", variant, precision, compiled=True)
            peers = [peer for peer in options.peers if peer != "expert_compiled" or precision == "fp16"]
            entries |= {PEERS[peer]: _entry(options, peer, variant, precision) for peer in peers}
            results = race(entries, options.rounds)
            speeds = {name: result.speed for name, result in results.items()}
            fp32_speed = speeds.get("Halftone") if precision == "fp32" else fp32_speed
            fastest_peer = max((speeds.get(name, 0) for name in PEERS.values()), default=0)
            bases = speeds.get(PEERS["plain_loop"]), fastest_peer, fp32_speed
            rows: list[list[object]] = [
                [
                    *(name, result, *(f"{result.speed / base:.2f}×" if base else "" for base in bases)),
                    f"{result.speed * training_flops(variant) / rate:.0%}",
                    *(f"{result.cold_seconds:.0f}", f"{result.peak_mb:.0f}"),
                ]
                for name, result in results.items()
            ]
            header = ["Contender", "img/s", "Over plain", "Over the fastest peer", "Over Halftone's fp32"]
            header += [f"Share of {rate / 1e12:.0f} TFLOP/s", "Cold, s", "Peak, MB"]
            print_table(f"{variant} in {precision} on {torch.cuda.get_device_name()}", header, rows)


def records(options: Namespace) -> None:
    if not _has_card():
        return
    entry = _entry(options, "halftone", "speedrun_record", "fp16", compiled=True) | {"rounds": options.rounds}
    with spawn("benchmarks.time_to_accuracy", entry) as process:
        ours = [answer(process) for _ in range(options.rounds)]
    _print_runs("speedrun_record", ours, ours)
    # The scripts have their own batch sizes, of up to 2,000.
    project = prepared(options.cifar, {"limit": 2000} if options.rehearse else {})
    for script in options.records:
        _print_runs(script.name, run_script(Path(script).resolve(), project, options.rounds), ours)


def _print_runs(name: str, runs: list[dict[str, float]], ours: list[dict[str, float]]) -> None:
    seconds = [run["seconds"] for run in runs]
    median, own_median = statistics.median(seconds), statistics.median(run["seconds"] for run in ours)
    row: list[object] = [
        f"{median:.3f} ({min(seconds):.3f}–{max(seconds):.3f})",
        f"{statistics.mean(run['top1'] for run in runs):.2%}",
        f"{own_median / median:.2f}×" if median else "",
    ]
    title = f"{name} by the records' clock on {torch.cuda.get_device_name()}"
    print_table(title, ["Seconds", "Top-1", "speedrun_record's time over this"], [row])


def _has_card() -> bool:
    if not torch.cuda.is_available():
        print("\nGPU: not measured, since there is no CUDA device")
    return torch.cuda.is_available()


def _entry(
    options: Namespace, contender: str, variant: str, precision: str, compiled: bool = False
) -> dict[str, Any]:
    small = REHEARSAL if options.rehearse else {}
    return {
        "contender": contender,
        "project": prepared(options.cifar, small),
        "variant": variant,
        "changes": {"runtime.device": "cuda", "precision": precision, "runtime.compile": compiled},
        "warm_up_steps": 1 if options.rehearse else 10,
        "seconds": 0 if options.rehearse else 1,
    }
