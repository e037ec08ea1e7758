"""Merges a recipe's layers. Later wins: its base, the base's `quick` block, its own keys, its own `quick`."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from halftone.config.long_files import migrated
from halftone.config.recipe import STEP_KEYS, ProbeRecipe, TrainedRecipe, keys_of_kind, recipe_type
from halftone.config.shipped import RECIPE_FILES, shipped_recipe
from halftone.core.errors import HalftoneError
from halftone.core.params import PARAMS_FILE, Params, overlay, unknown_choice

# The `recipes` block of params.yaml.
UserRecipes = Mapping[str, Params]


def recipe_names(recipes: UserRecipes) -> list[str]:
    return list({**RECIPE_FILES, **recipes})


def layers_of(recipes: UserRecipes, name: str, derived: tuple[str, ...] = ()) -> list[Params]:
    """The recipe's blocks, its base's first. `derived` are the recipes that led here through `base`."""
    if name not in recipes:
        return [shipped_recipe(name)]
    given = dict(recipes[name])
    base, key = given.pop("base", None), f"{PARAMS_FILE}: recipes.{name}"
    block = _without_empty_values(given)
    if not isinstance(block.get("quick", {}), Mapping):
        raise HalftoneError(f"{key}.quick: should hold keys of the recipe (got {block['quick']!r})")
    if base is None and (name not in RECIPE_FILES or _is_complete(block)):
        if not (block.keys() & {"network", "image_size"}):
            hint = unknown_choice("shipped recipe", name, list(RECIPE_FILES))
            raise HalftoneError(f"{key}: needs a `base` or a `network`, since this is an {hint}")
        return [_without_empty_values(migrated(name, given))]
    if base in (None, name) and name in RECIPE_FILES:
        return [shipped_recipe(name), block]
    if (base := str(base)) in (chain := (*derived, name)):
        raise HalftoneError(f"{key}.base: a recipe cannot be its own base ({' -> '.join([*chain, base])})")
    if base not in recipe_names(recipes):
        raise HalftoneError(f"{key}.base: {unknown_choice('recipe', base, recipe_names(recipes))}")
    return [*layers_of(recipes, base, chain), block]


def merged(layers: list[Params], quick: bool) -> Params:
    """With `schedule.epochs` filled in, so that the schedule stretches to whatever length the run gets."""
    block: Params = {}
    epochs = length = None
    for layer in layers:
        block = _merge(block, {key: value for key, value in layer.items() if key != "quick"})
        if recipe_type(block) is ProbeRecipe:  # Its base may be a trained recipe.
            block = {key: value for key, value in block.items() if key in layer or key not in STEP_KEYS}
        epochs = layer.get("epochs", epochs)
        if any(map(layer.get, ("schedule", "phases", "average_from_epoch"))):
            length = epochs
        if quick and (short := layer.get("quick")):
            kind, block = _kind(block, "schedule"), overlay(block, short)
            if _kind(block, "schedule") != kind:
                length = short.get("epochs", epochs)
    if isinstance(schedule := block.get("schedule"), Mapping) and schedule.get("epochs") is None:
        valid = isinstance(length, int | float) and length > 0  # A bad `epochs` is to be reported only once.
        block["schedule"] = {**schedule, "epochs": length if valid else None}
    return block


def _merge(base: Params, top: Params) -> Params:
    """If `top` changes the kind of network, optimizer or schedule, the keys that both kinds take stay."""
    block = overlay(base, top)
    for key in ("network", "optimizer", "schedule"):
        old, new = (keys_of_kind(key, _kind(side, key)) for side in (base, top))
        if old and new and _kind(base, key) != _kind(top, key):
            inherited = {
                name: field.get_default(call_default_factory=True, validated_data={})
                for name, field in old.items()
            }
            inherited |= base[key]
            block[key] = {
                name: value
                for name, value in (base[key] | top[key]).items()
                # A value that the user chose for a key of the old kind stays, and is then refused.
                if name in new or name not in inherited or value != inherited[name]
            }
    return block


def _is_complete(block: Params) -> bool:
    """Whether it has every required key. It then inherits nothing, as in the long files of 0.1 and 0.2."""
    if not (_kind(block, "network") and "image_size" in block):
        return False
    if recipe_type(block) is ProbeRecipe:
        return "model" in block["network"]
    kinds = _kind(block, "optimizer"), _kind(block, "schedule")
    return all(kinds) and block.keys() >= {"epochs", "batch_size"}


def _kind(block: Params, key: str) -> Any:
    return block[key].get("name") if isinstance(block.get(key), Mapping) else None


def _without_empty_values(block: Mapping[str, Any], prefix: str = "") -> Params:
    """An empty value inherits, unless null is one of the key's values."""
    kept = {}
    for key, value in block.items():
        inherits = f"{prefix}{key}".removeprefix("quick.") in _NEVER_NULL
        if inherits and isinstance(value, Mapping):
            value = _without_empty_values(value, f"{prefix}{key}.") or None
        if value is not None or not inherits:
            kept[key] = value
    return kept


def _never_null(model: Any, prefix: str = "") -> Iterator[str]:
    """The dotted keys of a schema that refuse null."""
    for key, field in getattr(model, "model_fields", {}).items():
        if field.default is not None:
            yield prefix + key
        for inner in (field.annotation, *get_args(field.annotation)):
            yield from _never_null(inner, f"{prefix}{key}.")


_NEVER_NULL = {"quick", *_never_null(TrainedRecipe)}
