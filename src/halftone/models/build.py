"""Builds a recipe's network. Families are imported by name, so each is a dependency of its variants only."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from halftone.config.recipe import Recipe
from halftone.core.device.select import memory_format
from halftone.models.layers import NetworkSpec, convolutions
from halftone.models.whitening import Whitening


def build_network(
    recipe: Recipe,
    classes: int,
    image_size: int,
    code_root: Path = Path(),
    backbone_files: Sequence[Path] = (),
) -> nn.Module:
    whitened = recipe.init.whitening_images > 0
    channels = Whitening.CHANNELS if whitened else 3
    spec = NetworkSpec(classes, image_size, recipe.width, channels, code_root, backbone_files)
    family = importlib.import_module(f"halftone.models.families.{recipe.network.name}")
    network = family.build(recipe.network, spec)
    if recipe.init.identity:
        _start_as_identity(network)
    if whitened:
        body, network = network, nn.Sequential()
        network.whitening = Whitening()
        network.body = body
    return network


def head_layers(network: Any) -> list[nn.Module]:
    """The layers that make the logits. A distilled network has two heads, and RepViT's have parts."""
    if hasattr(network, "get_classifier"):
        heads = network.get_classifier()
        return list(nn.ModuleList(heads if isinstance(heads, tuple) else [heads]).modules())[1:]
    layers: list[nn.Module] = [one for one in network.modules() if isinstance(one, nn.Linear | nn.Conv2d)]
    return layers[-1:]


def layer_depths(network: Any) -> dict[str, int]:
    """For each parameter of a pretrained network's backbone, how many layers it lies below the head."""
    from timm.models import group_parameters

    body = getattr(network, "body", network)
    groups = group_parameters(body, body.group_matcher(coarse=False), reverse=True)
    head = {id(parameter) for layer in head_layers(network) for parameter in layer.parameters()}
    layers = {
        name: groups[name.removeprefix("body.")]
        for name, parameter in network.named_parameters()
        if id(parameter) not in head
    }
    return {name: 1 + max(layers.values()) - layer for name, layer in layers.items()}


def to_device(network: nn.Module, device: torch.device) -> nn.Module:
    return network.to(device=device, memory_format=memory_format(device))  # type: ignore[call-overload]


@torch.no_grad()
def _start_as_identity(network: nn.Module) -> None:
    for conv in convolutions(network):
        if conv.kernel_size == (3, 3) and conv.groups == 1:
            nn.init.dirac_(conv.weight[: conv.in_channels])
