"""From params.yaml to the settings of one run."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from halftone.core.errors import HalftoneError
from halftone.core.params import Params, Settings, unknown_choice, validate
from halftone.core.runs import RunName
from halftone.recipes.recipe import ImageSize, Recipe
from halftone.recipes.selection import Precision, Selection


class _SizeOverride(Settings):
    image_size: ImageSize | None = None


class RunPlan(BaseModel, frozen=True):
    """All that params.yaml says about a run's weights."""

    recipe: Recipe
    precision: Precision
    seed: int
    image_size: int | None
    # How the run falls short of its recipe, in words.
    reduced: list[str]


def resolve_run(params: Params, run: RunName) -> RunPlan:
    selection = Selection.from_params(params)
    if run.variant not in selection.recipes:
        raise HalftoneError(unknown_choice("variant", run.variant, list(selection.recipes)))
    key = f"recipes.{run.variant}"
    block = dict(selection.recipes[run.variant])
    quick = block.pop("quick", None) or {}
    published = validate(Recipe, block, key)
    # Fixed before any override, so that the schedule stretches to the run's length.
    block = _overlay(block, {"schedule": {"epochs": published.schedule_epochs}})
    reduced_block = _overlay(block, quick)
    validate(Recipe, reduced_block, f"{key}.quick")
    if selection.preset == "quick":
        block = reduced_block

    overrides = selection.model_dump(include={"epochs", "batch_size", "width"}, exclude_none=True)
    if "epochs" in overrides:
        overrides["stop"] = {"extra_epochs": 0}
    if published.network.name == "pretrained":
        overrides["width"] = 1.0
    recipe = validate(Recipe, _overlay(block, overrides), key)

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


def quick_keys(params: Params, variant: str) -> list[str]:
    """The recipe's keys that the quick preset overrides in this run."""
    selection = Selection.from_params(params)
    quick = selection.recipes[variant].get("quick") if selection.preset == "quick" else None
    return list(_dotted_keys(quick or {}))


def _dotted_keys(block: Mapping[str, Any]) -> Iterator[str]:
    for key, value in block.items():
        if isinstance(value, Mapping):
            yield from (f"{key}.{inner}" for inner in _dotted_keys(value))
        else:
            yield key


def _overlay(base: Any, top: Any) -> Any:
    """Merge nested blocks. A block with another `name` is of another kind, and replaces its base."""
    if not (isinstance(base, Mapping) and isinstance(top, Mapping)):
        return top
    if "name" in top and top["name"] != base.get("name"):
        return top
    return {**base, **{key: _overlay(base.get(key), value) for key, value in top.items()}}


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
