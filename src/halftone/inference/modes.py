"""Intercepting any network's forward pass. Unlike hooks and torch's settings, a mode affects one thread."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class HeadInput(TorchFunctionMode):
    """Keeps the input of the last linear layer or convolution."""

    def __init__(self) -> None:
        super().__init__()
        self._last: Tensor | None = None

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function in (functional.linear, torch.conv2d) and args:
            self._last = args[0]
        return function(*args, **(kwargs or {}))

    def features(self, logits: Tensor) -> Tensor:
        """One row an image. The logits stand in where a network has no such layer."""
        last = self._last
        if last is None or last.shape[0] != logits.shape[0]:
            return logits
        return last.mean((2, 3)) if last.dim() == 4 else last.mean(1) if last.dim() == 3 else last


class ExactConvolutions(TorchFunctionMode):
    """Keeps cuDNN from TF32, which it uses by default, without changing the process's setting."""

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # nn.Conv2d gives all seven arguments in order.
        if function is not torch.conv2d or len(args) != 7 or not all(isinstance(a, tuple) for a in args[3:6]):
            return function(*args, **(kwargs or {}))
        cudnn = torch.backends.cudnn
        return torch._convolution(
            *args[:6], False, (0, 0), args[6], cudnn.benchmark, cudnn.deterministic, cudnn.enabled, False
        )
