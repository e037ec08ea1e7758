"""The machine's matrix-product rate, and the arithmetic that a network needs."""

import statistics
import time

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.workspace import params_with
from halftone.core.runs import RunName
from halftone.networks.build import build_network
from halftone.recipes.resolve import resolve_run
from halftone.runtime.device import synchronize


def matrix_product_rate(device: torch.device) -> float:
    """FLOP/s, the median of seven: 2048² in fp32 on a CPU, 8192² in fp16 elsewhere."""
    size, dtype = (2048, torch.float32) if device.type == "cpu" else (8192, torch.float16)
    matrix, seconds = torch.randn(size, size, device=device, dtype=dtype), []
    for _ in range(8):
        started = time.perf_counter()
        torch.mm(matrix, matrix)
        synchronize(device)
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / statistics.median(seconds[1:])


def training_flops(variant: str) -> float:
    """For a 32 px image: three times the forward pass's, counted as direct convolutions."""
    recipe = resolve_run(params_with({"preset": "full"}), RunName(variant)).recipe
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        build_network(recipe, 10, 32).eval()(torch.empty(1, 3, 32, 32))
    return 3 * counter.get_total_flops()
