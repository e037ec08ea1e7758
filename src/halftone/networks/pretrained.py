"""Any timm model, with its pretrained weights and a new head."""

from types import ModuleType
from typing import Any

from torch import nn

from halftone.config.network import PretrainedConfig
from halftone.config.recipe import Recipe
from halftone.core.errors import HalftoneError
from halftone.core.params import overlay
from halftone.networks.layers import NetworkSpec
from halftone.runtime.compiler import keep_compiled_code


def _timm() -> ModuleType:
    keep_compiled_code()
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
    """Where the recipe is silent, it takes the statistics, crop and interpolation of its weights."""
    assert isinstance(recipe.network, PretrainedConfig)
    published = _published_config(recipe.network)
    sizes = {phase.image_size for phase in recipe.phases}
    if published.fixed_input_size and (len(sizes) > 1 or any(phase.rectangular for phase in recipe.phases)):
        raise HalftoneError(f"phases: {recipe.network.model} takes square images of one size only")
    own = {
        "normalize": {"mean": published.mean, "std": published.std},
        "evaluation": {
            "resize_ratio": max(1.0, 1 / published.crop_pct),
            "squash": published.crop_mode == "squash",
            "interpolation": "bilinear" if published.interpolation == "bilinear" else "bicubic",
        },
    }
    return Recipe.model_validate(overlay(own, recipe.model_dump(exclude_unset=True)))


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
        if resized and isinstance(error, AssertionError | TypeError | ValueError):
            raise HalftoneError(
                f"{config.model} cannot take images of {spec.image_size} px ({reason}); its own size is "
                f"{published.input_size[-1]}. Set image_size, or data.image_size"
            ) from None
        raise HalftoneError(
            f"could not load {config.model} ({reason}). Without access to huggingface.co, set "
            "network.download to false and init.start_from to a local copy of the weights"
        ) from None
