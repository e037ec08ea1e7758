"""The network of airbench94 (Keller Jordan, 2024), after its whitening layer."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from halftone.config.network import SpeedrunConfig
from halftone.models.layers import NetworkSpec

# Beyond this, spelling a window out place by place costs more than it saves.
WIDEST_WINDOW = 4


def _norm(config: SpeedrunConfig, channels: int) -> nn.BatchNorm2d:
    norm = nn.BatchNorm2d(channels, eps=config.norm_eps, momentum=config.norm_momentum)
    norm.weight.requires_grad_(False)
    return norm


def _pool(config: SpeedrunConfig) -> Callable[..., Tensor]:
    return max_pool if config.lean_pooling else functional.max_pool2d


class Group(nn.Module):
    def __init__(self, config: SpeedrunConfig, in_channels: int, out_channels: int) -> None:
        super().__init__()
        first = ConvBeforePool if config.lean_pooling else nn.Conv2d
        self.conv1 = first(in_channels, out_channels, 3, padding=1, bias=False)
        self.norm1 = _norm(config, out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.norm2 = _norm(config, out_channels)
        self.activation = nn.SiLU() if config.activation == "silu" else nn.GELU()
        self.pool = _pool(config)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        x = self.pool(x, (2, 2)) if min(x.shape[2:]) > 1 else x
        return self.activation(self.norm2(self.conv2(self.activation(self.norm1(x)))))


class SpeedrunNet(nn.Module):
    def __init__(self, config: SpeedrunConfig, spec: NetworkSpec) -> None:
        super().__init__()
        widths = [spec.in_channels, *map(spec.scaled, config.channels)]
        self.groups = nn.Sequential(*(Group(config, *pair) for pair in pairwise(widths)))
        self.head = nn.Linear(widths[-1], spec.classes, bias=False)
        self.pool = _pool(config)
        with torch.no_grad():
            self.head.weight /= self.head.weight.std()

    def forward(self, x: Tensor) -> Tensor:
        x = self.groups(x)
        return self.head(self.pool(x, x.shape[2:]).flatten(1)) / self.head.in_features


def build(config: SpeedrunConfig, spec: NetworkSpec) -> nn.Module:
    return SpeedrunNet(config, spec)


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
