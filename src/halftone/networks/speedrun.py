"""The network of airbench94 (Keller Jordan, 2024), after its whitening layer."""

import torch
from torch import Tensor, nn

from halftone.networks.layers import Shape
from halftone.recipes.network import SpeedrunConfig


def _norm(channels: int) -> nn.BatchNorm2d:
    norm = nn.BatchNorm2d(channels, eps=1e-12, momentum=0.4)
    norm.weight.requires_grad_(False)
    return norm


class Group(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        self.norm1 = _norm(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.norm2 = _norm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv1(x)
        x = nn.functional.gelu(self.norm1(nn.functional.max_pool2d(x, 2) if min(x.shape[2:]) > 1 else x))
        return nn.functional.gelu(self.norm2(self.conv2(x)))


class SpeedrunNet(nn.Module):
    def __init__(self, config: SpeedrunConfig, shape: Shape) -> None:
        super().__init__()
        widths = [shape.in_channels, *map(shape.scaled, config.channels)]
        self.groups = nn.Sequential(*map(Group, widths[:-1], widths[1:]))
        self.head = nn.Linear(widths[-1], shape.classes, bias=False)
        with torch.no_grad():
            self.head.weight /= self.head.weight.std()

    def forward(self, x: Tensor) -> Tensor:
        x = self.groups(x)
        return self.head(nn.functional.max_pool2d(x, x.shape[2:]).flatten(1)) / self.head.in_features


def build(config: SpeedrunConfig, shape: Shape) -> nn.Module:
    return SpeedrunNet(config, shape)
