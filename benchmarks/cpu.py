"""The CPU benchmarks."""

import os
import statistics
import subprocess
import sys
import tarfile
import time
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks.arithmetic import peak_rate, training_flops
from benchmarks.race import PEERS, print_table, race
from benchmarks.workspace import ROOT, prepared, stage
from halftone.core.device.precision import HALF_TYPES, has_half_kernels

# At most the recipe's own, and small enough for a step of a few seconds on two cores.
BATCH_SIZES = {
    "resnext29": 16,
    "fast_resnet": 32,
    "resnet50": 32,
    "vgg16": 64,
    "proxyless": 64,
    "speedrun": 250,
}


def _entry(
    options: Namespace, contender: str, variant: str, precision: str = "fp32", **more: Any
) -> dict[str, Any]:
    changes = {"runtime.device": "cpu", "precision": precision, "batch_size": BATCH_SIZES[variant]}
    changes |= more.pop("changes", {})
    return {
        "contender": contender,
        "project": prepared(options.cifar),
        "variant": variant,
        "changes": changes,
        **more,
    }


def training(options: Namespace) -> None:
    device = torch.device("cpu")
    # Without bf16 instructions, the peers would take minutes a step.
    for precision in ("fp32", "bf16") if has_half_kernels("bf16") else ("fp32",):
        rate = peak_rate(device, HALF_TYPES.get(precision, torch.float32), 2048)
        rows: list[list[object]] = []
        for variant in options.variants or BATCH_SIZES:
            entries = {
                name: _entry(options, name, variant, precision) for name in ("halftone", *options.peers)
            }
            results = race(entries, options.rounds)
            cells = [results.get(name, "failed") for name in entries]
            ours = results.pop("halftone")
            fastest = max(results.values(), key=lambda peer: peer.speed)
            rows.append(
                [
                    *(
                        variant,
                        BATCH_SIZES[variant],
                        *cells,
                        f"{ours.speed / fastest.speed:.2f}×"
                        if len(results) == len(options.peers)
                        else "not measured",
                    ),
                    f"{ours.speed * training_flops(variant) / rate:.0%}",
                    f"{ours.cold_seconds:.0f} / {fastest.cold_seconds:.0f}",
                    f"{ours.peak_mb / 1024:.1f} / {fastest.peak_mb / 1024:.1f}",
                ]
            )
        header = ["Recipe", "Batch", "Halftone", *map(PEERS.get, options.peers), "Over the fastest"]
        header += [f"Share of {rate / 1e9:.0f} GFLOP/s", "Cold, s", "Peak, GB"]
        print_table(f"{precision} training, img/s", header, rows)


def precision(options: Namespace) -> None:
    rows: list[list[object]] = []
    for variant in options.variants or ("speedrun", "resnet50"):
        results = race(
            {name: _entry(options, "halftone", variant, name) for name in ("fp32", "bf16", "fp16")},
            options.rounds,
        )
        shares = [
            f"{results[name]}: {results[name].speed / results['fp32'].speed:.2f}×"
            for name in ("bf16", "fp16")
        ]
        rows.append([variant, results["fp32"], *shares])
    print_table("Half precision, img/s", ["Recipe", "fp32", "bf16", "fp16"], rows)

    # A small batch, or native autocast would take minutes a step.
    rows, small = [], {"batch_size": 32}
    for name in ("bf16", "fp16"):
        sides = {"ours": [], "native": ["emulation"]}
        entries = {
            side: _entry(options, "halftone", "speedrun", name, changes=small, without=without, seconds=1)
            for side, without in sides.items()
        }
        ours, native = race(entries, options.rounds).values()
        rows.append([name, ours, native, f"{ours.speed / native.speed:.1f}×"])
    print_table("speedrun at batch 32, img/s", ["Precision", "Halftone", "Native autocast", "Ratio"], rows)


def ablation(options: Namespace) -> None:
    removals = {
        "All": [],
        "Without CPU convolutions": ["CPU convolutions"],
        "Also without huge pages": ["CPU convolutions", "huge pages"],
        "Also without kept memory": ["CPU convolutions", "huge pages", "kept memory"],
        "Also without channels-last": ["CPU convolutions", "huge pages", "kept memory", "channels-last"],
    }
    rows: list[list[object]] = []
    for variant in options.variants or ("speedrun", "resnet50"):
        entries = {
            name: _entry(options, "halftone", variant, without=gone) for name, gone in removals.items()
        }
        rows.append([variant, *race(entries, options.rounds).values()])
    print_table("Ablation, fp32 img/s", ["Recipe", *removals], rows)


def loaders(options: Namespace) -> None:
    batch = {"batch_size": 256}
    entries = {
        name: _entry(options, name, "resnet50", changes=batch, warm_up_steps=8)
        for name in ("halftone_loader", "load_only")
    }
    ours, theirs = race(entries, options.rounds).values()
    rows: list[list[object]] = [
        ["Resident, 32 px", ours, theirs, f"{ours.speed / theirs.speed:.1f}×", f"{ours.peak_mb:.0f}"]
    ]

    with TemporaryDirectory() as scratch, tarfile.open(options.imagenette) as archive:
        archive.extractall(scratch, filter="data")
        common = {
            "variant": "fast_resnet",
            "image_folder": next(Path(scratch).rglob("train")),
            "warm_up_steps": 8,
        }
        common["changes"] = {
            "runtime.device": "cpu",
            "data.image_size": 128,
            "batch_size": 64,
            "width": 0.125,
        }
        storages = {
            "Streamed, 128 px": {},
            "The same with `data.storage=jpeg`": {"data.storage": "jpeg"},
            "The same on a tenth of the images": {"data.storage": "jpeg", "limit": 200},
        }
        entries = {
            name: {"contender": "halftone_loader", "project": prepared(options.imagenette, changes), **common}
            for name, changes in storages.items()
        }
        entries["peer"] = {"contender": "load_only", "project": prepared(options.imagenette), **common}
        results = race(entries, options.rounds)
    theirs = results.pop("peer")
    rows += [
        [name, ours, theirs, f"{ours.speed / theirs.speed:.1f}×", f"{ours.peak_mb:.0f}"]
        for name, ours in results.items()
    ]
    print_table(
        "Loaders alone, img/s", ["Data", "Halftone", "DataLoader", "Ratio", "Halftone's peak, MB"], rows
    )


def startup(options: Namespace) -> None:
    """Needs the default pipeline to be up to date."""
    dvc = [sys.executable, "-m", "dvc"]
    if subprocess.run([*dvc, "status", "--quiet"], cwd=ROOT).returncode:
        print("\nStart-up: skipped, since `dvc repro` has work to do")
        return
    project = prepared(ROOT / "data/sources/sample.yaml", {"preset": "quick"})
    commands = {
        "`dvc --version`": ([*dvc, "--version"], ROOT),
        "No-op `dvc repro`": ([*dvc, "repro"], ROOT),
        "Bare Python": ([sys.executable, "-c", ""], ROOT),
        **{f"Whole `{name}` stage": (stage(name), project) for name in ("plan", "download", "preprocess")},
        "Whole `profile` stage, off": (stage("profile_steps"), project),
    }
    rows: list[list[object]] = []
    for name, (command, folder) in commands.items():
        seconds = []
        for _ in range(options.rounds):
            started = time.perf_counter()
            subprocess.run(
                command,
                cwd=folder,
                check=True,
                capture_output=True,
                env={**os.environ, "DVC_NO_ANALYTICS": "1"},
            )
            seconds.append(time.perf_counter() - started)
        rows.append([name, f"{statistics.median(seconds):.2f} ({min(seconds):.2f}–{max(seconds):.2f})"])
    print_table("Start-up", ["Command", "Seconds"], rows)
