"""Differences between two sets of parameters."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class ParameterChange(NamedTuple):
    key: str
    before: str | None  # None where the key is absent
    after: str | None


def changed_parameters(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[ParameterChange]:
    old, new = dict(_leaves(before)), dict(_leaves(after))
    return [
        ParameterChange(key, _shown(old, key), _shown(new, key))
        for key in old | new
        if key not in old or key not in new or _meaning(old[key]) != _meaning(new[key])
    ]


def disagreements(first: Any, second: Any, key: str = "") -> Iterator[str]:
    """The dotted keys whose values differ. A key that only one has is another release's, and is ignored."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        for name in first:
            if name in second:
                yield from disagreements(first[name], second[name], f"{key}.{name}" if key else name)
    elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        if any(any(disagreements(*pair, key or "list")) for pair in zip(first, second, strict=True)):
            yield key
    elif _meaning(first) != _meaning(second):
        yield key


def _leaves(block: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in block.items():
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _meaning(value: Any) -> Any:
    """YAML may read 1e-3 as text, and `dvc exp run` rewrites it as 0.001: that is no change."""
    if isinstance(value, list):
        return [_meaning(item) for item in value]
    if isinstance(value, Mapping):
        return {name: _meaning(item) for name, item in value.items()}
    if isinstance(value, str) and any(character.isdigit() for character in value):
        try:
            return float(value)
        except ValueError:
            return value
    return value


def _shown(values: dict[str, Any], key: str) -> str | None:
    if key not in values:
        return None
    value = values[key]
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False, default=str)
