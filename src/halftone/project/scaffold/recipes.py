"""Edits the `recipes` block of params.yaml without changing what any recipe trains."""

import copy
import re
import textwrap
from collections.abc import Callable
from typing import Any

from halftone.config.layers import UserRecipes, layers_of
from halftone.config.long_files import migrated
from halftone.config.recipe import Recipe
from halftone.config.resolve import both_presets
from halftone.config.selection import Selection
from halftone.config.shipped import RECIPE_FILES
from halftone.core.errors import HalftoneError
from halftone.core.params import (
    PARAMS_FILE,
    Params,
    editable_yaml,
    leaves,
    overlay,
    parse_yaml,
    unknown_choice,
    with_values,
    yaml_text,
)
from halftone.project.scaffold.stages import split_entries

# A pretrained network takes these from its weights, unless the recipe sets them.
_FROM_WEIGHTS = {
    "network": {"commit", "architecture", "arguments", "class_token", "licence"},
    "normalize": {"mean", "std"},
    "evaluation": {"resize_ratio", "squash", "interpolation"},
}


def with_recipe_written(text: str, name: str) -> str:
    """Spells out a shipped recipe. A key on which the presets differ is left empty, and so inherited."""
    if name not in RECIPE_FILES:
        raise HalftoneError(unknown_choice("shipped recipe", name, list(RECIPE_FILES)))
    recipes = Selection.from_params(parse_yaml(text, str(PARAMS_FILE))).recipes
    if len(layers := layers_of(recipes, name)) == 1 and name in recipes:
        raise HalftoneError(f"recipes.{name} is a complete recipe already. Delete it to get the shipped one")
    meaning = [_every_key(recipe) for recipe in both_presets(recipes, name)]
    full, quick = (dict(leaves(block)) for block in meaning)
    given, notes = dict(leaves(layers[-1])) if name in recipes else {}, {}
    block = {"base": recipes.get(name, {}).get("base") or name}
    for key, value in full.items():
        same = key in quick and quick[key] == value
        wider = with_values(block, {key: value if same else None})
        # Where null is a value, an empty key would not inherit, so the key is left out.
        if same or _meaning({**recipes, name: with_values(wider, given)}, name) == meaning:
            block = wider
            if not same and key in quick and not isinstance(value, list):
                notes[key] = f"empty is {value}, or {quick[key]} under the quick preset"

    document = editable_yaml(text)
    document["recipes"] = document.get("recipes") or editable_yaml("{}")
    node = document["recipes"][name] = document["recipes"].get(name) or editable_yaml("{}")
    document["recipes"].fa.set_block_style()
    _update(node, with_values(block, given))
    for key, note in notes.items():
        *parents, last = key.split(".")
        parent = node.mlget(parents) if parents else node
        if parent[last] is None:
            parent.yaml_add_eol_comment(note, last, column=0)
    return yaml_text(document)


def with_recipes_cut(text: str) -> str:
    """Cuts each complete copy of a shipped recipe down to the keys in which it differs."""
    recipes = parse_yaml(text, str(PARAMS_FILE)).get("recipes") or {}
    cut = {name: _differences(recipes, name) for name in recipes if name in RECIPE_FILES}
    # A hand-written file with braces or aliases stays as it is, and means the same.
    if cut.items() <= recipes.items() or re.search(r"(?m)^recipes: *\{|: +[&*]\w", text):
        return text
    # Entry by entry as text, since ruamel.yaml ties a comment above a recipe to the recipe before it.
    before, entries, after = split_entries(text, "recipes")
    for name, block in cut.items():
        entry = editable_yaml(entries[name])
        _update(entry, {name: block})
        entries[name] = yaml_text(entry) if block else ""
    body = "\n".join(textwrap.indent(entry, "  ") for entry in entries.values() if entry)
    if not body:
        before = re.sub(r"(?m)^recipes:", "recipes: {}", before)
    return before + body + (after and f"\n{after}")


def _differences(recipes: UserRecipes, name: str) -> Params:
    if not (meaning := _meaning(recipes, name)) or len(layers_of(recipes, name)) > 1:
        return recipes[name]

    def means_the_same(block: Params) -> bool:
        return _meaning({**recipes, name: block}, name) == meaning

    given = migrated(name, recipes[name])
    quick = given.pop("quick", {})
    block = overlay(meaning[0], given) | {"quick": overlay(meaning[1], quick), "base": name}
    # No override can undo some shipped keys, such as a crop that the old recipe took from its weights.
    block = copy.deepcopy(block if means_the_same(block) else recipes[name])
    while _prune(block, lambda: means_the_same(block)):
        pass
    return block


def _prune(block: Params, is_unchanged: Callable[[], bool]) -> bool:
    """Deletes, in place, each key without which `is_unchanged()` still holds. Returns whether any went."""
    pruned = False
    for key in list(block):
        value = block.pop(key)
        if is_unchanged():
            pruned = True
        else:
            block[key] = value
            pruned |= isinstance(value, dict) and _prune(value, is_unchanged)
    return pruned


def _meaning(recipes: UserRecipes, name: str) -> list[Params]:
    """Every key of the recipe, under the full and the quick preset. Empty if the recipe is invalid."""
    try:
        return [_every_key(recipe) for recipe in both_presets(recipes, name)]
    except HalftoneError:
        return []


def _every_key(recipe: Recipe) -> Params:
    open_keys = _FROM_WEIGHTS if recipe.network.name == "pretrained" else {}
    unset = {block: keys - getattr(recipe, block).model_fields_set for block, keys in open_keys.items()}
    return {key: value for key, value in recipe.model_dump(mode="json", exclude=unset).items() if value != {}}


def _update(node: Any, wanted: Params) -> None:
    """Makes a block of `editable_yaml` equal to `wanted`. The lines that stay keep their comments."""
    node.fa.set_block_style()
    for key in node.keys() - wanted.keys():
        del node[key]
    for key, value in wanted.items():
        if isinstance(value, dict):
            if not isinstance(node.get(key), dict):
                node[key] = editable_yaml("{}")
            _update(node[key], value)
        elif key not in node or node[key] != value:
            node[key] = value
