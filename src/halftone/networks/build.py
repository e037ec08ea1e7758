"""Builds a recipe's network. Families are imported by name, so each is a dependency of its variants only."""

import importlib
from pathlib import Path

import torch
from torch import nn

from halftone.config.recipe import Recipe
from halftone.networks.layers import NetworkSpec, convolutions
from halftone.networks.whitening import Whitening
from halftone.runtime.device import memory_format


def build_network(recipe: Recipe, classes: int, image_size: int, code_root: Path = Path()) -> nn.Module:
    whitened = recipe.init.whitening_images > 0
    spec = NetworkSpec(classes, image_size, recipe.width, Whitening.CHANNELS if whitened else 3)
    family = importlib.import_module(f"halftone.networks.{recipe.network.name}")
    network = family.build(recipe.network, spec, *([code_root] if recipe.network.name == "custom" else []))
    if recipe.init.identity:
        _start_as_identity(network)
    if whitened:
        body, network = network, nn.Sequential()
        network.whitening = Whitening()
        network.body = body
    return network


def head_of(network: nn.Module) -> nn.Module | None:
    """The layer that makes the logits."""
    if hasattr(network, "get_classifier") and isinstance(head := network.get_classifier(), nn.Module):  # type: ignore[operator]
        return head
    layers = [module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv2d)]
    return layers[-1] if layers else None


def to_device(network: nn.Module, device: torch.device) -> nn.Module:
    return network.to(device=device, memory_format=memory_format(device))  # type: ignore[call-overload]


@torch.no_grad()
def _start_as_identity(network: nn.Module) -> None:
    for conv in convolutions(network):
        if conv.kernel_size == (3, 3) and conv.groups == 1:
            nn.init.dirac_(conv.weight[: conv.in_channels])
