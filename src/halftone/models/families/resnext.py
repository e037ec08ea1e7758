"""ResNeXt-29 (Xie et al., 2017), laid out as in kuangliu/pytorch-cifar. Its stem is 1×1, the paper's 3×3."""

from torch import nn

from halftone.config.network import ResNeXtConfig
from halftone.models.layers import Bottleneck, NetworkSpec, add_pooled_head, conv_norm, convolutions


def build(config: ResNeXtConfig, spec: NetworkSpec) -> nn.Module:
    channels = spec.scaled(64)
    network = nn.Sequential()
    network.stem = conv_norm(spec.in_channels, channels, config.stem_kernel).append(nn.ReLU(inplace=True))
    for stage in range(3):
        inner = config.cardinality * max(1, round(config.base_width * spec.width)) * 2**stage
        blocks = nn.Sequential()
        for stride in (2 if stage else 1, 1, 1):
            blocks.append(Bottleneck(channels, inner, 2 * inner, stride, config.cardinality))
            channels = 2 * inner
        network.add_module(f"stage{stage + 1}", blocks)
    head = add_pooled_head(network, channels, spec.classes)
    for weight in (*(conv.weight for conv in convolutions(network)), head.weight):
        nn.init.kaiming_uniform_(weight, nonlinearity="relu")
    return network
