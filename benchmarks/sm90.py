"""Inductor's code for an H100 (sm_90), on a machine with no GPU.

The simulated card supplies the device. Compiled code never runs, and its results are empty tensors.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch._inductor import compile_fx, config
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from halftone.train.step import TrainStep

_compile_to_module = GraphLowering.compile_to_module


class _Lowered(BaseException):
    """Leaves Inductor, past its own handlers, before it would load a kernel."""


@contextmanager
def compiled_for_sm90(step: TrainStep, examine: Callable[[GraphLowering], Any]) -> Iterator[list[Any]]:
    """Each call of a compiled graph adds to the yielded list what `examine` made of that graph."""
    calls: list[Any] = []

    def stop(graph: GraphLowering) -> None:
        raise _Lowered(examine(graph))

    def lower(module: Any, inputs: Any, **options: Any) -> Any:
        outputs = torch.fx.map_arg(module.graph.output_node().args[0], lambda node: node.meta["val"])
        try:
            with patch.object(GraphLowering, "compile_to_module", stop):
                compile_fx.compile_fx_inner(module, inputs, **options)
        except _Lowered as lowered:
            (found,) = lowered.args

        def call(arguments: list[Any]) -> list[Any]:
            calls.append(found)
            return [_empty_like(x) if torch.is_tensor(x) else x for x in outputs]

        call._boxed_call = True
        return call

    def backend(module: Any, inputs: Any, options: dict[str, Any]) -> Any:
        return compile_fx.compile_fx(module, inputs, inner_compile=lower, config_patches=options)

    target = GPUTarget("cuda", 90, 32)
    driver.set_active(SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0))
    with patch("torch.compile", partial(torch.compile, backend=backend, fullgraph=True)):
        step.set_compiled(True)
    with (
        # Padding is decided by timing kernels.
        config.patch(shape_padding=False, force_disable_caches=True, compile_threads=1),
        # Without cuDNN, traced convolutions lose channels-last.
        torch.backends.cudnn.flags(enabled=True),
    ):
        yield calls


def machine_code(graph: GraphLowering) -> list[bytes]:
    """A cubin for each Triton kernel, from the ptxas that Triton brings."""
    cubins = []

    def build(kernel: CachingAutotuner, *_: Any, **__: Any) -> None:
        # A card would build several launch configurations and time them. They differ only in block sizes.
        cubins.append(kernel._precompile_config(kernel.configs[0]).kernel.asm["cubin"])

    with (
        patch.object(CachingAutotuner, "precompile", build),
        patch.object(triton_helpers, "set_driver_to_gpu"),
        config.patch(use_static_cuda_launcher=False),
    ):
        _compile_to_module(graph)
    return cubins


def _empty_like(fake: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype, device=fake.device)
