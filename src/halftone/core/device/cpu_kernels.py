"""Routes a CPU forward pass to fast kernels, and emulates half precision where the CPU has none."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from halftone.core.device import cpu_convolution

_PRODUCTS = frozenset(
    {
        *(torch.conv1d, torch.conv2d, torch.conv3d, torch.conv_transpose2d),
        *(functional.linear, functional.scaled_dot_product_attention),
        *(torch.matmul, torch.mm, torch.bmm, torch.addmm, torch.baddbmm, torch.einsum),
        *(Tensor.matmul, Tensor.__matmul__, Tensor.mm, Tensor.bmm),
    }
)
# oneDNN's Arm kernels were not measured against ours, so they are left alone.
_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = (
    {torch.conv2d: cpu_convolution.conv2d}
    if torch.backends.cpu.get_cpu_capability().startswith("AVX")
    else {}
)


class CpuKernels(TorchFunctionMode):
    """Where `half` is `emulated`, products round their operands to it, multiply in fp32, and round again.

    That is what tensor cores do. Autograd mirrors the casts, so gradients overflow and underflow as they
    would in hardware.
    """

    def __init__(self, half: torch.dtype | None, emulated: bool = True) -> None:
        super().__init__()
        self.half, self.emulated = half, emulated

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if function not in _PRODUCTS:
            return function(*args, **kwargs)
        faster = function if torch.compiler.is_compiling() else _REPLACEMENTS.get(function, function)
        # A network may switch autocast off around a layer to keep it in fp32.
        if self.half is None or not torch.is_autocast_enabled("cpu"):
            return faster(*args, **kwargs)
        if faster is function and not self.emulated:
            return function(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):
            rounded = {name: self._rounded(value) for name, value in kwargs.items()}
            return faster(*map(self._rounded, args), **rounded).to(self.half)

    def _rounded(self, value: Any) -> Any:
        if not (isinstance(value, Tensor) and value.is_floating_point()):
            return value
        return value.to(self.half).float() if self.emulated else value.to(self.half)
