"""The machine's limit, and the arithmetic that a recipe needs."""

import statistics
import time
from collections.abc import Callable
from functools import cache

import torch
from torch.nn.functional import conv2d
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.workspace import params_with
from halftone.config.recipe import TrainedRecipe
from halftone.config.resolve import resolve_run
from halftone.core.device.select import synchronize
from halftone.core.runs import RunName
from halftone.data.loader.geometry import fit_phases
from halftone.data.loader.step_schedule import StepSchedule
from halftone.data.packed import DatasetInfo
from halftone.models.build import build_network

CIFAR = DatasetInfo(classes=[], images={}, native_size=32, stored_size=32, uniform=True, digests={})
CIFAR_IMAGES = 50_000


@cache
def peak_rate(device: torch.device, dtype: torch.dtype, side: int) -> float:
    """FLOP/s of the faster of a square matrix product and a 3×3 convolution. MKL is slow on AMD."""
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    images, filters = (
        torch.randn(shape, device=device, dtype=dtype).contiguous(memory_format=torch.channels_last)
        for shape in ((side // 16, 256, 16, 16), (256, 256, 3, 3))
    )
    kernels = (lambda: torch.mm(matrix, matrix), lambda: conv2d(images, filters, padding=1))
    return max(_rate(kernel, device) for kernel in kernels)


def _rate(kernel: Callable[[], object], device: torch.device) -> float:
    with FlopCounterMode(display=False) as counter:
        kernel()
    seconds = []
    for _ in range(8):
        synchronize(device)
        started = time.perf_counter()
        kernel()
        synchronize(device)
        seconds.append(time.perf_counter() - started)
    return counter.get_total_flops() / statistics.median(seconds[1:])


def training_flops(variant: str, size: int = 32, built_for: int = 32) -> float:
    """For one image: three times the forward pass's, counted as direct convolutions."""
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        build_network(_published(variant), 10, built_for).eval()(torch.zeros(1, 3, size, size))
    return 3 * counter.get_total_flops()


def run_multiplications(variant: str) -> float:
    """For the whole recipe on CIFAR-10."""
    recipe = _published(variant)
    phases = fit_phases(recipe, CIFAR, None)
    timeline = StepSchedule(phases, recipe.schedule_epochs, recipe.epochs, CIFAR_IMAGES, recipe.drop_last)
    each = [training_flops(variant, phase.view.input_size) / 2 for phase in phases]
    return sum(
        step.size * each[step.phase] for epoch in range(recipe.epochs) for step in timeline.steps(epoch)
    )


def _published(variant: str) -> TrainedRecipe:
    return resolve_run(params_with({"preset": "full"}), RunName(variant)).recipe
