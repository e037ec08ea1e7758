"""Copies of a network's tensors that training keeps beside it."""

import copy

import torch
from torch import Tensor, nn


class RunningStatistics:
    """The last finite BatchNorm statistics. An overflow in the forward pass reaches them before any check."""

    def __init__(self, network: nn.Module) -> None:
        self._buffers = [
            buffer
            for buffer in network.buffers()
            if buffer.dtype == torch.float32 and buffer.dim() == 1 and buffer.numel()
        ]
        self._finite = torch.cat(self._buffers) if self._buffers else torch.zeros(0)

    def keep_unless(self, skip: Tensor) -> None:
        if self._buffers:
            current = torch.cat(self._buffers)
            finite = torch.where(skip | ~current.isfinite().all(), self._finite, current)
            self._finite.copy_(finite)
            torch._foreach_copy_(self._buffers, finite.split([len(buffer) for buffer in self._buffers]))

    def state(self) -> dict[str, Tensor]:
        return {"finite": self._finite}


class ModelEma:
    """An exponential moving average of the weights and statistics, in fp32."""

    def __init__(self, network: nn.Module) -> None:
        self.network = copy.deepcopy(network).float().requires_grad_(False)
        self._live, self._averaged = (
            [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
            for module in (network, self.network)
        )

    def update(self, weight: Tensor) -> None:
        # _foreach_lerp_ has no batched kernel for one weight that lies on the device.
        gaps = torch._foreach_sub([tensor.float() for tensor in self._live], self._averaged)
        torch._foreach_mul_(gaps, weight)
        torch._foreach_add_(self._averaged, gaps)
