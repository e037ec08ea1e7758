"""What a step keeps beside the optimiser: fp16's loss scale, finite statistics and the weights' average."""

import copy

import torch
from torch import Tensor, nn

INITIAL = 65536.0
FLOOR = 1.0
CEILING = 2.0**24
CLEAN_STEPS_TO_GROW = 2000


class LossScale:
    """On the device. Unlike torch's GradScaler it can be fixed, and it has a floor."""

    def __init__(self, precision: str, setting: str | float, device: torch.device) -> None:
        self.dynamic = precision == "fp16" and setting == "dynamic"
        start = INITIAL if self.dynamic else float(setting) if precision == "fp16" else 1.0
        self.value = torch.full((), start, device=device)
        self.clean_steps = torch.zeros((), device=device)

    def update(self, skipped: Tensor) -> None:
        if self.dynamic:
            clean = torch.where(skipped, 0.0, self.clean_steps + 1)
            factor = torch.where(skipped, 0.5, torch.where(clean >= CLEAN_STEPS_TO_GROW, 2.0, 1.0))
            self.value.mul_(factor).clamp_(FLOOR, CEILING)
            self.clean_steps.copy_(clean % CLEAN_STEPS_TO_GROW)

    def state(self) -> dict[str, Tensor]:
        return {"value": self.value, "clean_steps": self.clean_steps}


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
