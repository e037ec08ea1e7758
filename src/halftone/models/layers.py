"""Pieces that several network families share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn


@dataclass(frozen=True)
class NetworkSpec:
    """What a family's `build(config, spec)` must fit."""

    classes: int
    image_size: int
    width: float = 1.0
    in_channels: int = 3
    # The folder that a custom network's module is imported from.
    code_root: Path = Path()
    # A pretrained network's config and weights, where they are at hand. Otherwise they are looked up.
    backbone_files: Sequence[Path] = ()

    def scaled(self, channels: int) -> int:
        """Multiples of 8 suit both tensor cores and AVX2."""
        return channels if self.width == 1 else max(8, round(channels * self.width / 8) * 8)


def conv_norm(
    in_channels: int, out_channels: int, kernel: int, stride: int = 1, groups: int = 1, eps: float = 1e-5
) -> nn.Sequential:
    layers = nn.Sequential()
    layers.conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, groups=groups, bias=False)
    layers.norm = nn.BatchNorm2d(out_channels, eps)
    return layers


class Bottleneck(nn.Module):
    """1×1, 3×3 (with the stride and the groups) and 1×1, added to a shortcut."""

    def __init__(self, in_channels: int, inner: int, out_channels: int, stride: int, groups: int = 1) -> None:
        super().__init__()
        self.reduce = conv_norm(in_channels, inner, 1)
        self.spatial = conv_norm(inner, inner, 3, stride, groups)
        self.expand = conv_norm(inner, out_channels, 1)
        same_shape = stride == 1 and in_channels == out_channels
        self.shortcut = nn.Identity() if same_shape else conv_norm(in_channels, out_channels, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.spatial(self.reduce(x).relu_()).relu_()
        return self.expand(y).add_(self.shortcut(x)).relu_()


def add_pooled_head(network: nn.Sequential, features: int, classes: int, dropout: float = 0.0) -> nn.Linear:
    network.pool = nn.AdaptiveAvgPool2d(1)
    network.flatten = nn.Flatten()
    network.dropout = nn.Dropout(dropout)
    network.head = head = nn.Linear(features, classes)
    return head


def convolutions(network: nn.Module) -> list[nn.Conv2d]:
    return [module for module in network.modules() if isinstance(module, nn.Conv2d)]
