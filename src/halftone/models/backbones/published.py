"""What a pretrained model's publisher says of it: its architecture, licence and the input that it expects."""

from typing import Any

from halftone.config.network import PretrainedConfig
from halftone.config.recipe import AnyRecipe
from halftone.core.errors import HalftoneError
from halftone.core.params import overlay, validate
from halftone.models.backbones import dinov2, hub
from halftone.models.backbones.licences import stated_licence
from halftone.models.backbones.pins import pinned


def spelled_out(recipe: AnyRecipe) -> AnyRecipe:
    """Pinned to a commit. Where the recipe is silent, it takes its weights' statistics, crop and filter."""
    network = recipe.network
    assert isinstance(network, PretrainedConfig)
    source, location = hub.source_of(network), {}
    if isinstance(source, hub.Repository):
        source = pinned(source)
        location = {"model": network.model.partition("@")[0], "commit": source.revision}
    architecture, arguments, published = _described(network.model, source)
    sizes = {phase.image_size for phase in recipe.all_phases()}
    if published["fixed_input_size"] and (
        len(sizes) > 1 or any(phase.rectangular for phase in recipe.all_phases())
    ):
        raise HalftoneError(f"phases: {network.model} takes square images of one size only")
    licence = stated_licence(source.find(hub.README_FILE) if source else None) or published.get("license")
    defaults = {
        "network": {
            **{"name": "pretrained", "architecture": architecture, "arguments": arguments},
            # Its makers read the class token, and timm the patches' mean.
            "class_token": "dinov3" in architecture.partition(".")[0],
            "licence": licence,
        },
        "normalize": {"mean": published["mean"], "std": published["std"]},
        "evaluation": {
            "resize_ratio": max(1.0, 1 / published["crop_pct"]),
            "squash": published.get("crop_mode") == "squash",
            "interpolation": "bilinear" if published["interpolation"] == "bilinear" else "bicubic",
        },
    }
    block = overlay(overlay(defaults, recipe.model_dump(exclude_unset=True)), {"network": location})
    return validate(type(recipe), block, source=f"network.model: what {network.model} publishes")


def _described(model: str, source: hub.Source | None) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The architecture, its arguments, and the rest in the keys of timm's pretrained configs."""
    if not isinstance(source, hub.Folder) and (name := hub.timm_name(model)):
        return name, {}, hub.timm_config(name)
    assert source
    config = hub.read_json(hub.required(source, [hub.CONFIG_FILE]))
    if config.get("model_type") == "dinov2":
        processor = source.find(hub.PREPROCESSOR_FILE)
        published = dinov2.preprocessing(hub.read_json(processor) if processor else {})
        return dinov2.ARCHITECTURE, dinov2.arguments(config), published
    if "architecture" in config:
        # The registry's licence is that of other weights.
        usual = hub.timm_config(config["architecture"]) | {"license": None}
        return (
            config["architecture"],
            config.get("model_args") or {},
            usual | config.get("pretrained_cfg", config),
        )
    raise HalftoneError(
        f"network.model: {model} is neither a timm model nor DINOv2. timm has most backbones "
        "under a name of its own, which `timm.list_pretrained()` lists"
    )
