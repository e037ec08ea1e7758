"""Any timm model or DINOv2, with its pretrained weights and a new head."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from halftone.config.network import PretrainedConfig
from halftone.core.errors import HalftoneError
from halftone.networks import dinov2, hub
from halftone.networks.build import layer_depths
from halftone.networks.fitted import FittedNetwork
from halftone.networks.layers import NetworkSpec


def build(config: PretrainedConfig, spec: NetworkSpec, root: Path) -> nn.Module:
    architecture = config.architecture or config.model.removeprefix("timm/")
    published: Any = timm.models.get_pretrained_cfg(architecture)
    arguments = {**config.arguments, "num_classes": 0 if config.head == "fitted" else spec.classes}
    if published.fixed_input_size and published.input_size[-1] != spec.image_size:
        arguments["img_size"] = spec.image_size
    try:
        network = _created(config, architecture, arguments, root)
        if config.head == "fitted":
            network = FittedNetwork(network, spec.classes, spec.image_size)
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


def _created(config: PretrainedConfig, architecture: str, arguments: dict[str, Any], root: Path) -> Any:
    # Weights come second, so that a size that the network refuses is not taken for a failed download.
    network: Any = timm.create_model(architecture, **arguments)
    if not config.download:
        return network
    folder, repository = hub.local_folder(config.model, root), hub.repository(config.model)
    try:
        if (folder or repository) and (hub.read_config(config.model, root) or {}).get(
            "model_type"
        ) == "dinov2":
            file = hub.weights_file(config.model, root)
            weights = timm.models.load_state_dict(str(file))
            weights = dinov2.converted(weights, network.patch_embed.num_patches)
            head = {f"head.{name}": tensor for name, tensor in network.head.state_dict().items()}
            network.load_state_dict(weights | head)
            return network
        name = f"local-dir:{folder}" if folder else f"hf-hub:{repository}" if repository else architecture
        return timm.create_model(name, pretrained=True, **arguments)
    except HalftoneError:
        raise
    except Exception as error:  # the hub's client and the readers of weights raise many kinds
        if folder:
            reason = str(error).strip().partition("\n")[0]
            raise HalftoneError(f"network.model: the weights in {folder} do not load ({reason})") from None
        raise hub.not_loaded(config.model, error) from None
