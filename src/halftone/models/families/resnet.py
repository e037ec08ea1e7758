"""Bottleneck ResNets (He et al., 2016), with the stride on the 3×3 convolution."""

from torch import nn

from halftone.config.network import ResNetConfig
from halftone.data.loader.geometry import strides_to_drop
from halftone.models.layers import Bottleneck, NetworkSpec, add_pooled_head, conv_norm, convolutions

BLOCKS_BY_DEPTH = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def build(config: ResNetConfig, spec: NetworkSpec) -> nn.Module:
    channels = spec.scaled(64)
    network = nn.Sequential()
    network.stem = stem = _stem(config, spec, channels)
    for stage, count in enumerate(BLOCKS_BY_DEPTH[config.depth]):
        inner = spec.scaled(64 * 2**stage)
        blocks = nn.Sequential()
        for position in range(count):
            block = Bottleneck(channels, inner, 4 * inner, 2 if stage and not position else 1)
            if config.zero_last_norm:
                nn.init.zeros_(block.expand.get_parameter("norm.weight"))
            blocks.append(block)
            channels = 4 * inner
        network.add_module(f"stage{stage + 1}", blocks)
    head = add_pooled_head(network, channels, spec.classes)

    for conv in convolutions(network):
        # The CIFAR recipe swaps its stem in afterwards, so that one keeps PyTorch's default.
        if not (config.stem == "cifar" and conv is stem[0]):
            nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    if config.head_init == "normal":
        nn.init.normal_(head.weight, std=0.01)
        nn.init.zeros_(head.bias)
    return network


def _stem(config: ResNetConfig, spec: NetworkSpec, channels: int) -> nn.Sequential:
    dropped = config.dropped_strides
    if dropped is None:
        dropped = 2 if config.stem == "cifar" else strides_to_drop(spec.image_size)
    stem = conv_norm(spec.in_channels, channels, 3 if config.stem == "cifar" else 7, 2 if dropped < 2 else 1)
    stem.append(nn.ReLU(inplace=True))
    return stem if dropped else stem.append(nn.MaxPool2d(3, 2, 1))
