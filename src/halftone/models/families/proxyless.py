"""One path through the ProxylessNAS search space (Cai et al., 2019)."""

import math

from torch import Tensor, nn

from halftone.config.network import ProxylessConfig, ProxylessWidths
from halftone.config.proxyless_space import CANDIDATES, SKIP, SLOTS, STAGE_STRIDES, spelled_out
from halftone.data.loader.geometry import strides_to_drop
from halftone.models.layers import NetworkSpec, add_pooled_head, conv_norm, convolutions

NORM_EPS = 1e-3


def _activated(
    in_channels: int, out_channels: int, kernel: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    return conv_norm(in_channels, out_channels, kernel, stride, groups, NORM_EPS).append(nn.ReLU6())


class InvertedBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, kernel: int, expansion: int, stride: int) -> None:
        super().__init__()
        inner = in_channels * expansion
        self.residual = stride == 1 and in_channels == out_channels and expansion > 1
        self.expand = _activated(in_channels, inner, 1) if expansion > 1 else nn.Identity()
        self.depthwise = _activated(inner, inner, kernel, stride, groups=inner)
        self.project = conv_norm(inner, out_channels, 1, eps=NORM_EPS)

    def forward(self, x: Tensor) -> Tensor:
        y = self.project(self.depthwise(self.expand(x)))
        return y.add_(x) if self.residual else y


def build(config: ProxylessConfig, spec: NetworkSpec) -> nn.Module:
    config = spelled_out(config, "network")
    choices, widths = config.architecture, config.widths
    assert isinstance(choices, dict) and isinstance(widths, ProxylessWidths)
    dropped = strides_to_drop(spec.image_size) if config.dropped_strides is None else config.dropped_strides

    def scaled(published: int) -> int:
        rounded = spec.scaled(published)
        return rounded + 8 if rounded < 0.9 * published * spec.width else rounded

    channels = scaled(widths.first_block)
    network = nn.Sequential()
    network.stem = _activated(spec.in_channels, scaled(widths.stem), 3, 1 if dropped else 2)
    network.first = InvertedBlock(scaled(widths.stem), channels, 3, 1, 1)
    for slot, (stage, cell) in SLOTS.items():
        if choices[slot] != SKIP:
            stride = 1 if cell or (stage == 0 and dropped == 2) else STAGE_STRIDES[stage]
            out_channels = scaled(widths.stages[stage])
            network.add_module(
                slot, InvertedBlock(channels, out_channels, *CANDIDATES[choices[slot]], stride)
            )
            channels = out_channels
    features = scaled(widths.head) if spec.width > 1 else widths.head
    network.mix = _activated(channels, features, 1)
    head = add_pooled_head(network, features, spec.classes, config.dropout)

    for conv in convolutions(network):
        nn.init.normal_(conv.weight, std=math.sqrt(2 / (math.prod(conv.kernel_size) * conv.out_channels)))
    nn.init.zeros_(head.bias)
    return network
