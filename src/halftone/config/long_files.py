"""Migration of the long params.yaml of releases 0.1 and 0.2, which held a copy of every shipped recipe.

There, a key that the user had changed won over the shipped value in the `quick` block, and one key changed
the kind of an optimizer or schedule. released_recipes.json has the values that those releases wrote.
"""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from halftone.config.recipe import keys_of_kind
from halftone.core.params import Params, leaves

_ABSENT = object()


@cache
def _released() -> dict[str, list[Params]]:
    return json.loads(Path(__file__).with_name("released_recipes.json").read_bytes())


def migrated(name: str, given: Params) -> Params:
    """A complete recipe, less the released values that would undo what its user has changed."""
    if name not in _released():
        return dict(given)
    values = dict(leaves(given))
    released = max(_released()[name], key=lambda one: sum(values.get(k) == v for k, v in leaves(one)))
    recipe = {key: value for key, value in given.items() if key != "quick"}
    quick = _without_overridden(given.get("quick") or {}, released.get("quick"), recipe, released)
    for key in ("network", "optimizer", "schedule"):
        kind = _at(recipe, key, "name")
        if kind != _at(released, key, "name") and (valid := keys_of_kind(key, kind)):
            for block, original in ((recipe, released), (quick, released.get("quick"))):
                if isinstance(block.get(key), Mapping) and block[key].get("name", kind) == kind:
                    block[key] = {
                        k: v for k, v in block[key].items() if k in valid or v != _at(original, key, k)
                    }
    return {**recipe, "quick": quick}


def _without_overridden(quick: Params, released_quick: Any, recipe: Any, released: Any) -> Params:
    kept = {}
    for key, value in quick.items():
        now, original = _at(recipe, key), _at(released, key)
        if isinstance(value, dict) and "name" not in value:
            kept[key] = _without_overridden(value, _at(released_quick, key), now, original)
        elif value != _at(released_quick, key) or now == original:
            kept[key] = value
    return kept


def _at(block: Any, *keys: str) -> Any:
    for key in keys:
        block = block.get(key, _ABSENT) if isinstance(block, Mapping) else _ABSENT
    return block
