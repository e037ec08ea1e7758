"""What a pretrained model's publisher says of it: its architecture, and the input that it expects."""

from dataclasses import asdict
from typing import Any

from halftone.config.network import PretrainedConfig
from halftone.config.recipe import Recipe
from halftone.core.errors import HalftoneError
from halftone.core.files import keep_compiled_code
from halftone.core.params import overlay
from halftone.networks import dinov2
from halftone.networks.hub import read_config


def timm_config(name: str) -> dict[str, Any]:
    keep_compiled_code()
    import timm

    try:
        published = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        published = None
    if published is None:
        raise HalftoneError(f"network.model: timm has no model {name!r}; `timm.list_pretrained()` lists them")
    return asdict(published)


def spelled_out(recipe: Recipe) -> Recipe:
    """Where the recipe is silent, it takes the statistics, crop and interpolation of its weights."""
    network = recipe.network
    assert isinstance(network, PretrainedConfig)
    config, name = read_config(network.model), network.model.removeprefix("timm/")
    published: dict[str, Any]
    if config is None:
        architecture, arguments, published = name, {}, timm_config(name)
    elif config.get("model_type") == "dinov2":
        architecture, arguments, published = (
            dinov2.ARCHITECTURE,
            dinov2.arguments(config),
            dinov2.PREPROCESSING,
        )
    elif "architecture" in config:
        architecture, arguments = config["architecture"], config.get("model_args", {})
        published = timm_config(architecture) | config.get("pretrained_cfg", config)
    else:
        raise HalftoneError(
            f"network.model: {network.model} is neither a timm model nor DINOv2. timm has most backbones "
            "under a name of its own, which `timm.list_pretrained()` lists"
        )
    sizes = {phase.image_size for phase in recipe.phases}
    if published["fixed_input_size"] and (
        len(sizes) > 1 or any(phase.rectangular for phase in recipe.phases)
    ):
        raise HalftoneError(f"phases: {network.model} takes square images of one size only")
    own = {
        "network": {"name": "pretrained", "architecture": architecture, "arguments": arguments},
        "normalize": {"mean": published["mean"], "std": published["std"]},
        "evaluation": {
            "resize_ratio": max(1.0, 1 / published["crop_pct"]),
            "squash": published.get("crop_mode") == "squash",
            "interpolation": "bilinear" if published["interpolation"] == "bilinear" else "bicubic",
        },
    }
    return Recipe.model_validate(overlay(own, recipe.model_dump(exclude_unset=True)))
