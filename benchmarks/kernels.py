"""Kernels and bytes of one compiled step on an H100 (sm_90), read from Inductor's generated code.

It needs no GPU and measures no time: the simulated card supplies the device, and compiled code never runs.
"""

import json
import re
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.arithmetic import run_multiplications
from benchmarks.race import answer, print_table, report, spawn
from benchmarks.workspace import ROOT, job_for, params_with, prepared
from halftone.core.params import load_params
from halftone.training.build import build_run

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


class _Generated(BaseException):
    """Carries a graph's counts out of Inductor, past its own handlers, before it builds anything."""


def _counting_compiler(counts: Counter[str]) -> Callable[..., Any]:
    """In place of torch.compile. Its functions add to `counts` and return empty tensors."""
    from torch._inductor import compile_fx, config
    from torch._inductor.graph import GraphLowering
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    target = GPUTarget("cuda", 90, 32)
    driver.set_active(SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0))
    # Padding is decided by timing kernels.
    config.shape_padding, config.force_disable_caches = False, True
    torch.backends.cudnn.enabled = True  # without it, traced convolutions lose channels-last

    def generate(graph: Any) -> None:
        code = graph.codegen()[0].value
        kernels = {"triton": len(_TRITON_CALL.findall(code)), "library": len(_LIBRARY_CALL.findall(code))}
        part = "network bytes" if "convolution" in code else "other bytes"
        raise _Generated(kernels | {part: graph.count_bytes()[0]})

    def lower(module: Any, inputs: Any, **options: Any) -> Any:
        outputs = torch.fx.map_arg(module.graph.output_node().args[0], lambda node: node.meta["val"])
        own = {}
        try:
            with patch.object(GraphLowering, "compile_to_module", generate):
                compile_fx.compile_fx_inner(module, inputs, **options)
        except _Generated as generated:
            (own,) = generated.args

        def call(arguments: list[Any]) -> list[Any]:
            counts.update(own)
            return [
                torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
                if torch.is_tensor(x)
                else x
                for x in outputs
            ]

        call._boxed_call = True
        return call

    def backend(module: Any, inputs: Any, options: dict[str, Any]) -> Any:
        return compile_fx.compile_fx(module, inputs, inner_compile=lower, config_patches=options)

    return partial(torch.compile, backend=backend, fullgraph=True)


def main(variant: str) -> None:
    from simulated_card.activity import watched

    key, counts = f"recipes.{variant}", Counter[str]()
    changes = {"precision": "fp16", "runtime.device": "cuda", "batch_size": BATCH_SIZE, f"{key}.phases": []}
    job = job_for(params_with(changes, load_params()), variant)
    run = build_run(job, torch.device("cuda", 0))
    with patch("torch.compile", _counting_compiler(counts)):
        run.step.set_compiled(True)
    (shape,) = run.step.feed(run.timeline.steps(run.recipe.epochs - 1))
    run.step(shape)
    counts.clear()
    with watched() as activity:
        run.step(shape)
    report(**counts, uncompiled=len(activity.launches))


if __name__ == "__main__":
    main(json.loads(sys.argv[1])["variant"])
