"""From a table's cells to an image's labels."""

import ast
import json
from collections import Counter
from contextlib import suppress

from halftone.data.readers.samples import tidy_label


def _parsed(cell: str) -> object:
    """A list or an object as JSON or Python writes it. Other cells give None."""
    if cell[:1] + cell[-1:] in ("[]", "{}"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
                return parse(cell)
    return None


def listed(cell: str) -> list[str] | None:
    """The items of a list. Label Studio's flat exports put it under `choices`."""
    items = _parsed(cell)
    if isinstance(items, dict) and list(items) == ["choices"]:
        items = items["choices"]
    if isinstance(items, list) and all(isinstance(item, str | int) for item in items):
        return list(map(str, items))
    return None


def is_nested(cell: str) -> bool:
    """Whether it holds objects, whose text is no label."""
    value = _parsed(cell)
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, dict | list) and item for item in items) and listed(cell) is None


def labels_in(cell: str, separator: str | None) -> tuple[str, ...]:
    if (items := listed(cell)) is None:
        items = cell.split(separator) if separator else [cell]
    return tuple(sorted(set(filter(None, map(tidy_label, items)))))


def separator_of_combinations(labels: set[str]) -> tuple[str, str] | None:
    """A separator by which some labels are made of others, and one such label."""
    for separator in "|;, ":
        pieces = {label: labels_in(label, separator) for label in sorted(labels)}
        uses = Counter(piece for own in pieces.values() for piece in own)
        for label, own in pieces.items():
            # Names share words, as `red fox` and `red deer` do, but hardly the pieces between bars.
            if len(own) > 1 and all(
                piece in labels or (separator in "|;" and uses[piece] > 1) for piece in own
            ):
                return separator, label
    return None
