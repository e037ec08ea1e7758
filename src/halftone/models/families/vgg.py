"""VGG-16 (Simonyan and Zisserman, 2015), without convolution biases as in the MindSpore model zoo."""

import math

from torch import nn

from halftone.config.network import VGGConfig
from halftone.models.layers import NetworkSpec, conv_norm, convolutions

GROUPS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


def build(config: VGGConfig, spec: NetworkSpec) -> nn.Module:
    channels = spec.in_channels
    network = nn.Sequential()
    for number, (published, count) in enumerate(GROUPS, 1):
        group = nn.Sequential()
        for _ in range(count):
            layer = conv_norm(channels, spec.scaled(published), 3)
            if not config.batch_norm:
                del layer.norm
            group.append(layer.append(nn.ReLU(inplace=True)))
            channels = spec.scaled(published)
        # Rounding up lets five pools fit images under 32 px.
        network.add_module(f"group{number}", group.append(nn.MaxPool2d(2, ceil_mode=True)))
    network.flatten = nn.Flatten()

    features, hidden = channels * math.ceil(spec.image_size / 32) ** 2, spec.scaled(4096)
    network.hidden1 = nn.Sequential(nn.Linear(features, hidden), nn.ReLU(True), nn.Dropout(config.dropout))
    network.hidden2 = nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(True), nn.Dropout(config.dropout))
    network.head = nn.Linear(hidden, spec.classes)

    for conv in convolutions(network):
        if config.conv_init == "xavier":
            nn.init.xavier_uniform_(conv.weight)
        else:
            nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    for module in network.modules():
        if isinstance(module, nn.Linear):
            # Keeps each layer's gain as published, or a narrow classifier would start nearly silent.
            nn.init.normal_(module.weight, std=0.01 / math.sqrt(spec.width))
            nn.init.zeros_(module.bias)
    return network
