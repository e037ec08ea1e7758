"""Any timm model or DINOv2, with its pretrained weights and a new head."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from halftone.config.network import PretrainedConfig
from halftone.core.errors import HalftoneError
from halftone.models.backbones import dinov2, hub
from halftone.models.build import layer_depths
from halftone.models.fitted import FittedNetwork
from halftone.models.layers import NetworkSpec


def build(config: PretrainedConfig, spec: NetworkSpec) -> nn.Module:
    architecture = config.architecture or config.model.removeprefix("timm/")
    published: Any = timm.models.get_pretrained_cfg(architecture)
    arguments = {**config.arguments, "num_classes": 0 if config.head == "fitted" else spec.classes}
    if config.class_token:
        arguments["global_pool"] = "token"
    if published.fixed_input_size and published.input_size[-1] != spec.image_size:
        arguments["img_size"] = spec.image_size
    try:
        network = _created(config, architecture, arguments, spec.backbone_files)
        if config.head == "fitted":
            network = FittedNetwork(network, spec.classes, spec.image_size, config.class_token)
        else:
            with torch.no_grad():
                network.eval()(torch.zeros(1, 3, spec.image_size, spec.image_size))
    except (AssertionError, TypeError, ValueError, RuntimeError, ZeroDivisionError) as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise HalftoneError(
            f"{config.model} cannot take images of {spec.image_size} px ({reason}); its own size is "
            f"{published.input_size[-1]}. Set image_size, or data.image_size"
        ) from None
    depths = layer_depths(network) if config.frozen else {}
    for name, depth in depths.items():
        network.get_parameter(name).requires_grad_(depth < max(depths.values()) * (1 - config.frozen) + 0.5)
    return network.train()


def _created(
    config: PretrainedConfig, architecture: str, arguments: dict[str, Any], files: Sequence[Path]
) -> Any:
    # Weights come second, so that a size that the network refuses is not taken for a failed download.
    network: Any = timm.create_model(architecture, **arguments)
    if not config.download:
        return network
    files = files or hub.backbone_files(config)
    described = next((file for file in files if file.name == hub.CONFIG_FILE), None)
    weights = files[-1] if files else None
    try:
        if described and hub.read_json(described).get("model_type") == "dinov2":
            published = timm.models.load_state_dict(str(weights))
            head = {f"head.{name}": tensor for name, tensor in network.head.state_dict().items()}
            network.load_state_dict(dinov2.converted(published, network.patch_embed.num_patches) | head)
            return network
        if described:
            return timm.create_model(f"local-dir:{described.parent}", pretrained=True, **arguments)
        # Left to itself, timm would ask the hub for whatever `main` is now. The hub's files are in timm's
        # own format, whatever that of the original was.
        overlay = {"file": str(weights), "custom_load": weights.suffix == ".npz"} if weights else None
        return timm.create_model(architecture, pretrained=True, pretrained_cfg_overlay=overlay, **arguments)
    except HalftoneError:
        raise
    except Exception as error:  # the readers of weights raise many kinds
        reason = str(error).strip().partition("\n")[0]
        raise HalftoneError(f"network.model: the weights of {config.model} do not load ({reason})") from None
