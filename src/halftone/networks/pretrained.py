"""Any timm model, with its pretrained weights and a new head."""

from types import ModuleType
from typing import Any

from torch import nn

from halftone.core.errors import HalftoneError
from halftone.core.machine import require_extra
from halftone.networks.layers import NetworkSpec
from halftone.recipes.network import PretrainedConfig
from halftone.recipes.recipe import Recipe


def _timm() -> ModuleType:
    require_extra("timm", "a pretrained network")
    import timm

    return timm


def _published_config(config: PretrainedConfig) -> Any:
    timm = _timm()
    try:
        published = timm.models.get_pretrained_cfg(config.model.removeprefix("timm/"))
    except RuntimeError:  # a known architecture with an unknown tag
        published = None
    if published is None:
        raise HalftoneError(
            f"network.model: timm has no model {config.model!r}; `timm.list_pretrained()` lists them"
        )
    return published


def with_own_preprocessing(recipe: Recipe) -> Recipe:
    """The recipe with the statistics, crop and interpolation that the weights were trained with."""
    assert isinstance(recipe.network, PretrainedConfig)
    published = _published_config(recipe.network)
    content = recipe.model_dump()
    content["normalize"] = {"mean": published.mean, "std": published.std}
    content["evaluation"] |= {
        "resize_ratio": max(1.0, 1 / published.crop_pct),
        "squash": published.crop_mode == "squash",
        "interpolation": "bilinear" if published.interpolation == "bilinear" else "bicubic",
    }
    if published.fixed_input_size:
        content |= {"image_size": published.input_size[-1], "enlarge": True, "phases": []}
    return Recipe.model_validate(content)


def build(config: PretrainedConfig, spec: NetworkSpec) -> nn.Module:
    published = _published_config(config)
    resized = published.fixed_input_size and published.input_size[-1] != spec.image_size
    try:
        return _timm().create_model(
            config.model.removeprefix("timm/"),
            pretrained=config.download,
            num_classes=spec.classes,
            **({"img_size": spec.image_size} if resized else {}),
        )
    except Exception as error:  # the hub's client raises many kinds
        reason = str(error).strip().partition("\n")[0]
        raise HalftoneError(
            f"could not load {config.model} ({reason}). Without access to huggingface.co, set "
            "network.download to false and init.start_from to a local copy of the weights"
        ) from None
