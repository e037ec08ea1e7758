"""Kernels and bytes of one compiled step on an H100 (sm_90), read from Inductor's generated code.

It needs no GPU and measures no time: the simulated card supplies the device, and compiled code never runs.
"""

import json
import re
import sys
from argparse import Namespace
from collections import Counter
from typing import Any

import torch

from benchmarks.arithmetic import run_multiplications
from benchmarks.race import answer, print_table, report, spawn
from benchmarks.workspace import ROOT, job_for, params_with, prepared
from halftone.core.params import load_params
from halftone.train.build import build_run

BATCH_SIZE = 2000
_TRITON_CALL = re.compile(r"^ +triton_\w+\.run\(", re.MULTILINE)
_LIBRARY_CALL = re.compile(r"^ +(?:\w+ = )?(?:extern_kernels|(?:torch\.ops\.)?aten)\.[\w.]+\(", re.MULTILINE)


def kernels(options: Namespace) -> None:
    rows: list[list[object]] = []
    for variant in ("speedrun", "speedrun_record"):
        entry = {"contender": "kernels", "variant": variant}
        entry["project"] = str(prepared(options.cifar, {"limit": BATCH_SIZE}))
        with spawn("benchmarks.kernels", entry, ROOT / "tests/card") as process:
            counts = Counter(answer(process))
        kinds = [counts[kind] for kind in ("triton", "library", "uncompiled")]
        gigabytes = [f"{counts[part] / 1e9:.2f}" for part in ("network bytes", "other bytes")]
        rows.append([variant, sum(kinds), *kinds, *gigabytes, f"{run_multiplications(variant) / 1e12:.1f}"])
    header = ["Recipe", "Kernels", "Triton", "Library", "Uncompiled", "Forward and backward, GB"]
    header += ["Batch and update, GB", "Multiplications a run, 10¹²"]
    print_table(f"One step for sm_90 in fp16, batch {BATCH_SIZE:,}, 32 px", header, rows)


def _counts_of(graph: Any) -> Counter[str]:
    code = graph.codegen()[0].value
    counts = Counter(triton=len(_TRITON_CALL.findall(code)), library=len(_LIBRARY_CALL.findall(code)))
    counts["network bytes" if "convolution" in code else "other bytes"] = graph.count_bytes()[0]
    return counts


def main(variant: str) -> None:
    from simulated_card.activity import watched

    from benchmarks.sm90 import compiled_for_sm90

    key = f"recipes.{variant}"
    changes = {"precision": "fp16", "runtime.device": "cuda", "batch_size": BATCH_SIZE, f"{key}.phases": []}
    job = job_for(params_with(changes, load_params()), variant)
    run = build_run(job, torch.device("cuda", 0))
    run.loader.keep_resident()
    (shape,) = run.step.feed(run.schedule.steps(run.recipe.epochs - 1))
    with compiled_for_sm90(run.step, _counts_of) as calls:
        run.step(shape)
        calls.clear()
        with watched() as activity:
            run.step(shape)
    report(**sum(calls, Counter()), uncompiled=len(activity.launches))


if __name__ == "__main__":
    main(json.loads(sys.argv[1])["variant"])
