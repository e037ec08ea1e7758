"""A convolution and the max pool after it, in a form that gives the same values for less work."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# Beyond this, spelling a window out place by place costs more than it saves.
WIDEST_WINDOW = 4


class ConvBeforePool(nn.Conv2d):
    """A padded 3×3 convolution, less the odd last row and column that a 2×2 pool would discard."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.compiler.is_exporting() and all(side % 2 and side > 1 for side in input.shape[2:]):
            return functional.conv2d(functional.pad(input, (1, 0, 1, 0)), self.weight)
        return super().forward(input)


def max_pool(x: Tensor, window: tuple[int, int]) -> Tensor:
    """Compiled, torch's pool scatters its gradient through an fp32 buffer. Uncompiled, it is the faster."""
    fits = max(window) <= WIDEST_WINDOW and x.shape[2] % window[0] == x.shape[3] % window[1] == 0
    if fits and torch.compiler.is_compiling() and not torch.compiler.is_exporting():
        return ByteChoicePool.apply(x, *window)
    return functional.max_pool2d(x, window)


class ByteChoicePool(torch.autograd.Function):
    """Saves the winner's place in one byte, so that both passes are pointwise. Ties go to the first."""

    @staticmethod
    def forward(context: Any, x: Tensor, height: int, width: int) -> Tensor:
        windows = x.permute(0, 2, 3, 1).unflatten(2, (-1, width)).unflatten(1, (-1, height))
        most = windows[:, :, 0, :, 0]
        choice = torch.zeros_like(most, dtype=torch.int8)
        for place in range(1, height * width):
            value = windows[:, :, place // width, :, place % width]
            most, choice = torch.maximum(most, value), torch.where(value > most, place, choice)
        context.save_for_backward(choice)
        context.window = height, width
        return most.permute(0, 3, 1, 2)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (choice,), (height, width) = context.saved_tensors, context.window
        places = torch.arange(height * width, dtype=torch.int8, device=choice.device).view(
            height, 1, width, 1
        )
        chosen = choice[:, :, None, :, None] == places
        spread = torch.where(chosen, gradient.permute(0, 2, 3, 1)[:, :, None, :, None], 0)
        return spread.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2), None, None
