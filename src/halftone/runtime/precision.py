"""The arithmetic that a forward pass runs in."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from halftone.core.errors import HalftoneError
from halftone.runtime.cpu_kernels import CpuKernels

HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def has_half_kernels(precision: str) -> bool:
    """Whether this CPU multiplies the type in hardware. Plain AVX-512 takes bf16, but slowly."""
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        if precision == "bf16":
            return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return torch.cpu._is_amx_fp16_supported()
    return (
        torch.backends.mkldnn.is_available()
        and getattr(torch.ops.mkldnn, f"_is_mkldnn_{precision}_supported")()
    )


class Arithmetic:
    """`with arithmetic.forward():` around the forward pass; the backward pass follows it."""

    def __init__(self, precision: str, device: torch.device) -> None:
        self.device = device
        self.half = HALF_TYPES.get(precision)
        self.emulated = self.half is not None and device.type == "cpu" and not has_half_kernels(precision)
        # cuDNN allows TF32 by default, which makes "fp32" differ between generations of GPU.
        self.tf32 = (
            precision != "fp32" and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        )
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = self.tf32
        if precision == "bf16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(False):
            warnings.warn(
                "this GPU has no bf16 units, so bf16 is slower than fp32: set precision=fp16", stacklevel=2
            )
        if self.half and device.type != "meta" and not torch.amp.is_autocast_available(device.type):
            raise HalftoneError(f"precision: {device.type} has no mixed precision; valid choices: fp32")

    @contextmanager
    def forward(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.half and self.device.type != "meta":
                stack.enter_context(torch.autocast(self.device.type, self.half, cache_enabled=False))
            if self.device.type == "cpu" and (self.emulated or not self.half):
                stack.enter_context(CpuKernels(self.half))
            yield
