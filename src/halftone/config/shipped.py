"""The params.yaml that Halftone ships. Held against it, a recipe shows which keys its user has set."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, get_args

from halftone.config.network import NetworkConfig
from halftone.config.optimization import OptimizerConfig, ScheduleConfig
from halftone.core.params import Params, load_params

SHIPPED_FILE = Path(__file__).with_name("params.yaml")

# For each block that comes in kinds, the keys of each kind.
_KINDS = {
    block: {
        name: kind.model_fields
        for kind in get_args(get_args(union)[0])
        for name in get_args(kind.model_fields["name"].annotation)
    }
    for block, union in (
        ("network", NetworkConfig),
        ("optimizer", OptimizerConfig),
        ("schedule", ScheduleConfig),
    )
}
_ABSENT = object()


@cache
def shipped_params() -> Params:
    """Shared: copy it before changing it."""
    return load_params(SHIPPED_FILE)


def as_meant(variant: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """A recipe and its `quick` block, less the shipped values that would undo what the user has set."""
    shipped = shipped_params()["recipes"].get(variant, {})
    recipe = {key: value for key, value in given.items() if key != "quick"}
    quick = _yielding(given.get("quick") or {}, shipped.get("quick"), recipe, shipped)
    for block, kinds in _KINDS.items():
        name = str(_part(recipe, block, "name"))
        # After a change of kind, the old kind's keys are still there.
        if name in kinds and name != _part(shipped, block, "name"):
            for own, original in ((recipe, shipped), (quick, shipped.get("quick"))):
                if isinstance(_part(own, block), Mapping) and own[block].get("name", name) == name:
                    own[block] = {
                        key: value
                        for key, value in own[block].items()
                        if key in kinds[name] or value != _part(original, block, key)
                    }
    return recipe, quick


def _yielding(quick: Any, shipped_quick: Any, recipe: Any, shipped_recipe: Any) -> Any:
    """`quick` without its shipped values for keys that the user has changed in the recipe."""
    if not isinstance(quick, Mapping):
        return quick
    kept = {}
    for key, value in quick.items():
        own, original = _part(recipe, key), _part(shipped_recipe, key)
        if isinstance(value, Mapping) and "name" not in value:
            kept[key] = _yielding(value, _part(shipped_quick, key), own, original)
        elif value != _part(shipped_quick, key) or own == original:
            kept[key] = value
    return kept


def _part(block: Any, *keys: str) -> Any:
    for key in keys:
        block = block.get(key, _ABSENT) if isinstance(block, Mapping) else _ABSENT
    return block
