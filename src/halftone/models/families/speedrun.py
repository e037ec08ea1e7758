"""The network of airbench94 (Keller Jordan, 2024), after its whitening layer."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from halftone.config.network import SpeedrunConfig
from halftone.models.layers import NetworkSpec
from halftone.models.pooling import ConvBeforePool, max_pool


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
