"""The number formats that a run computes in."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from halftone.core.device.cpu_kernels import CpuKernels
from halftone.core.errors import HalftoneError

HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
# AMD's MI300 and MI350 series.
ROCM_ARCHITECTURES_WITH_TF32 = ("gfx94", "gfx95")


def has_half_kernels(precision: str) -> bool:
    """Whether this CPU multiplies the type in hardware. Plain AVX-512 takes bf16, but slowly."""
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        if hasattr(torch.cpu, "get_capabilities"):  # older releases have only the private functions
            kernels = ("avx512_bf16", "amx_bf16") if precision == "bf16" else ("amx_fp16",)
            return any(map(torch.cpu.get_capabilities().get, kernels))
        if precision == "bf16":
            return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return torch.cpu._is_amx_fp16_supported()
    return (
        torch.backends.mkldnn.is_available()
        and getattr(torch.ops.mkldnn, f"_is_mkldnn_{precision}_supported")()
    )


def has_tf32(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return properties.gcnArchName.startswith(ROCM_ARCHITECTURES_WITH_TF32)
    return properties.major >= 8


def has_bf16(device: torch.device) -> bool:
    """Before Ampere, bf16 gets neither cuDNN's convolutions nor Inductor. A CPU emulates what it lacks."""
    return device.type != "cuda" or torch.cuda.is_bf16_supported(including_emulation=False)


def precision_on(device: torch.device, precision: str) -> str:
    """What `auto` stands for there."""
    if precision != "auto":
        return precision
    return "bf16" if has_bf16(device) else "fp16"


class PrecisionPolicy:
    """`with policy.forward():` around the forward pass; the backward pass follows it."""

    def __init__(self, precision: str, device: torch.device) -> None:
        self.device = device
        self.name = precision = precision_on(device, precision)
        self.half = HALF_TYPES.get(precision)
        self.emulated = self.half is not None and device.type == "cpu" and not has_half_kernels(precision)
        # For work that needs few digits and a wide range, where bf16 is the faster.
        fast_bf16 = self.half == torch.bfloat16 and not self.emulated
        self.rough_dtype = torch.bfloat16 if fast_bf16 or has_tf32(device) else torch.float32
        self.tf32 = precision != "fp32" and has_tf32(device)
        if precision == "bf16" and not has_bf16(device):
            warnings.warn(
                "this GPU has no bf16 units, so bf16 is slower than fp32: set precision=auto", stacklevel=2
            )
        if self.half and not torch.amp.is_autocast_available(device.type):
            raise HalftoneError(f"precision: {device.type} has no mixed precision; valid choices: fp32")

    def set_tf32(self) -> None:
        """For the whole process. cuDNN allows TF32 by default, which fp32 must not."""
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = self.tf32

    @contextmanager
    def forward(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.half:
                stack.enter_context(torch.autocast(self.device.type, self.half, cache_enabled=False))
            if self.device.type == "cpu":
                stack.enter_context(CpuKernels(self.half, self.emulated))
            yield


@contextmanager
def without_tf32() -> Iterator[None]:
    """For code that runs in a caller's process, whose settings must be the same afterwards."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv]  # type: ignore[attr-defined]
    reduced = [backend for backend in backends if backend.fp32_precision == "tf32"]
    for backend in reduced:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend in reduced:
            backend.fp32_precision = "tf32"
