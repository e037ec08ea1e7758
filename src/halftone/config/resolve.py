"""From params.yaml to the settings of one run."""

from collections.abc import Iterator, Mapping
from typing import Any

from halftone.config.plan import RunPlan
from halftone.config.recipe import ImageSize, Recipe
from halftone.config.selection import Selection
from halftone.config.shipped import as_meant
from halftone.config.training import TrainingSettings
from halftone.core.errors import HalftoneError
from halftone.core.params import Params, Settings, overlay, unknown_choice, validate
from halftone.core.runs import RunName


class _SizeOverride(Settings):
    image_size: ImageSize | None = None


def resolve_run(params: Params, run: RunName) -> RunPlan:
    selection = Selection.from_params(params)
    published, preset = preset_recipe(selection, run.variant)
    overrides = selection.model_dump(include={"epochs", "batch_size", "width"}, exclude_none=True)
    if published.is_probe:
        overrides = {}
    if "epochs" in overrides:
        overrides["stop"] = {"extra_epochs": 0}
    if published.network.name == "pretrained":
        overrides["width"] = 1.0
    training = validate(TrainingSettings, params.get("training"), "training")
    if training.weight_decay is not None and preset.get("optimizer", {}).get("name") == "muon":
        raise HalftoneError(
            f"training.weight_decay: {run.variant} trains with Muon, which has none. Leave it out of "
            f"variants, or set each recipe's own optimizer.weight_decay"
        )
    common = training.as_recipe_keys(published.is_probe, published.augment.flip)
    block = overlay(overlay(preset, common), overrides)
    recipe = validate(Recipe, block, f"recipes.{run.variant}")

    data = params.get("data")
    size = {"image_size": data.get("image_size")} if isinstance(data, Mapping) else {}
    return RunPlan.model_validate(
        {
            "recipe": recipe,
            "precision": (run.precision or selection.precision).lower(),
            "seed": selection.seed if run.seed is None else run.seed,
            "image_size": validate(_SizeOverride, size, "data").image_size,
            "reduced": list(_reductions(recipe, published, params.get("limit"))),
        }
    )


def preset_recipe(selection: Selection, variant: str) -> tuple[Recipe, dict[str, Any]]:
    """The recipe in full, and its block under the chosen preset. Both presets are validated."""
    if variant not in selection.recipes:
        raise HalftoneError(unknown_choice("variant", variant, list(selection.recipes)))
    key, (block, quick) = f"recipes.{variant}", as_meant(variant, selection.recipes[variant])
    published = validate(Recipe, block, key)
    # A schedule's length is fixed before any override, so that it stretches to the run's.
    full = (
        block if published.is_probe else overlay(block, {"schedule": {"epochs": published.schedule_epochs}})
    )
    reduced = overlay(full, quick)
    short = validate(Recipe, reduced, f"{key}.quick")
    if selection.preset == "full":
        return published, full
    # The quick block may have a schedule of its own, written for its own epochs.
    if short.schedule.epochs is None and not short.is_probe:
        length = selection.recipes[variant]["quick"].get("epochs", published.epochs)
        if length != (selection.epochs or short.epochs):
            reduced = overlay(reduced, {"schedule": {"epochs": length}})
    return published, reduced


def quick_keys(params: Params, variant: str) -> list[str]:
    """The recipe's keys that the quick preset overrides in this run."""
    selection = Selection.from_params(params)
    quick = as_meant(variant, selection.recipes[variant])[1] if selection.preset == "quick" else {}
    return list(_dotted_keys(quick))


def _dotted_keys(block: Mapping[str, Any]) -> Iterator[str]:
    for key, value in block.items():
        if isinstance(value, Mapping):
            yield from (f"{key}.{inner}" for inner in _dotted_keys(value))
        else:
            yield key


def _reductions(recipe: Recipe, published: Recipe, limit: object) -> Iterator[str]:
    if recipe.epochs < published.epochs:
        yield f"{recipe.epochs} of {published.epochs} epochs"
    if recipe.width < published.width:
        yield f"width {recipe.width:g}"
    if recipe.batch_size < published.batch_size:
        yield f"batch {recipe.batch_size}, not {published.batch_size}"
    if recipe.image_size < published.image_size:
        yield f"{recipe.image_size} px, not {published.image_size}"
    if limit is not None:
        yield f"at most {limit} images a split"
