"""From a table's cells to an image's labels: names, lists of names, or a yes or no for each class."""

import ast
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress

from halftone.core.errors import HalftoneError
from halftone.data.readers.samples import UNLABELLED, tidy_label
from halftone.data.tables.table import Row, Table

_YES = {"true", "yes", "y", "x", "✓", "✔"}
_NO = {"false", "no", "n"}
_UNSURE = {"?", "u", "uncertain", "unsure", "maybe", "unknown", "na", "n/a", "#n/a", "nan"}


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


def checked_labels(cell: str, separator: str | None, where: str, column: str | None) -> tuple[str, ...]:
    if is_nested(cell):
        raise HalftoneError(
            f"{where}: column {column!r} holds nested values, which are no labels. "
            f"Export the labels as CSV, with a column for the file and one for its label"
        )
    if "\n" in cell and separator != "\n":
        raise HalftoneError(f"{where}: the label runs over several lines. Is a quote left open above it?")
    return labels_in(cell, separator)


def label_reader(
    table: Table, columns: list[str], separator: str | None, uncertain: str
) -> Callable[[Row], tuple[str, ...]]:
    """From a row to its labels: the one column's, or the names of the columns that say yes."""

    def cells(row: Row) -> list[str]:
        return [table.value(row, column) for column in columns]

    if len(columns) > 1:
        flags = Flags(list(map(tidy_label, columns)), list(map(cells, table.rows)), uncertain)
        return lambda row: flags.labels(cells(row), table.where(row))
    return lambda row: (
        checked_labels(cells(row)[0], separator, table.where(row), columns[0]) if columns else ()
    )


def separator_of_combinations(labels: set[str]) -> tuple[str, str] | None:
    """A separator by which some labels are made of others, and one such label."""
    for separator in "|;, ":
        pieces = {label: labels_in(label, separator) for label in sorted(labels)}
        uses = Counter(piece for parts in pieces.values() for piece in parts)
        for label, parts in pieces.items():
            # Names share words, as `red fox` and `red deer` do, but hardly the pieces between bars.
            if len(parts) > 1 and all(p in labels or (separator in "|;" and uses[p] > 1) for p in parts):
                return separator, label
    return None


@lru_cache(maxsize=256)
def as_number(cell: str) -> float | None:
    try:
        return float(cell.replace("−", "-").replace(",", "."))
    except ValueError:
        return None


def as_flag(cell: str) -> bool | None:
    """None unless it is such a word, or 0 or 1 in any spelling."""
    if (word := cell.lower()) in _YES or word in _NO:
        return word in _YES
    return bool(number) if (number := as_number(cell)) in (0, 1) else None


def _is_unsure(cell: str) -> bool:
    return cell.lower() in _UNSURE or as_number(cell) in (-1, 0.5)


def is_flag_column(values: Iterable[str]) -> bool:
    """`values` are the filled cells. X and Y are letters, where they stand together."""
    found = set(values)
    words = {cell.lower() for cell in found}
    if {"x", "y"} <= words or words <= _UNSURE:
        return False
    return all(as_flag(cell) is not None or _is_unsure(cell) for cell in found)


class Flags:
    """Reads rows of such cells. What -1 and a blank mean follows from what else the table writes.

    Beside 0, -1 is uncertain and a blank is no. Without any 0, -1 is no and a blank is uncertain.
    """

    def __init__(self, columns: Sequence[str], rows: Collection[Sequence[str]], uncertain: str) -> None:
        self._columns, self._uncertain = columns, uncertain
        cells = {cell for row in rows for cell in row}
        has_zero = any(as_flag(cell) is False for cell in cells)
        self._signed = not has_zero and any(as_number(cell) == -1 for cell in cells)
        # Where rows are filled in whole, an empty one has not been looked at yet.
        filled = [row for row in rows if any(row)]
        self._fills_rows = (has_zero or self._signed) and 2 * sum(map(all, filled)) > len(filled)

    def labels(self, cells: Sequence[str], where: str) -> tuple[str, ...]:
        """The columns that say yes, unless the image is to count as unlabelled."""
        if self._fills_rows and not any(cells):
            return (UNLABELLED,)
        flags = [self._flag(cell, column, where) for cell, column in zip(cells, self._columns, strict=True)]
        return (UNLABELLED,) if None in flags else tuple(compress(self._columns, flags))

    def _flag(self, cell: str, column: str, where: str) -> bool | None:
        if (flag := as_flag(cell)) is not None:
            return flag
        if as_number(cell) == -1 if self._signed else not cell:
            return False
        if cell and not _is_unsure(cell):
            raise HalftoneError(f"{where}: {cell!r} in column {column!r} is not 0 or 1")
        if self._uncertain == "fail":
            beside = "-1 and 1" if self._signed else "0 and 1"
            raise HalftoneError(
                f"{where}: beside {beside}, {repr(cell) if cell else 'a blank'} in column {column!r} is "
                f"uncertain. Set data.uncertain to negative or positive, or to skip to leave such images "
                f"unlabelled"
            )
        return None if self._uncertain == "skip" else self._uncertain == "positive"
