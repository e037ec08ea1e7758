"""From a table's cells to an image's labels."""

import ast
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from halftone.ingest.samples import tidy_label

_WORDS = {"true": True, "yes": True, "false": False, "no": False}


def as_flag(cell: str) -> bool | None:
    """None unless it is such a word, or 0 or 1 in any spelling."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell))
    except ValueError:
        return _WORDS.get(cell.lower())


def is_flag_column(values: Iterable[str]) -> bool:
    found = set(values)
    return bool(found) and None not in map(as_flag, found)


def listed(cell: str) -> list[str] | None:
    """The items of a list as JSON or Python writes it."""
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            items = ast.literal_eval(cell)
            if isinstance(items, list) and all(isinstance(item, str | int) for item in items):
                return list(map(str, items))
    return None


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
