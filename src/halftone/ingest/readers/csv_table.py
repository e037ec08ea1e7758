"""Parsing a table whose separator, header row and file column are all unknown. Every cell stays text."""

import csv
import io
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from halftone.core.errors import HalftoneError
from halftone.ingest.readers.columns import FILE_NAMES, LABEL_NAMES, plain
from halftone.ingest.readers.file_index import FileIndex, has_image_suffix

MAX_COLUMNS = 5000
_SEPARATORS = ",;\t|: "
# A column that fits the files this nearly as well as the best one makes the choice ambiguous.
_RIVAL_SHARE = 0.9

# A cell may hold a whole mask.
csv.field_size_limit(2**31 - 1)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass
class Table:
    name: str
    columns: list[str]
    rows: list[Row]
    # The columns that could be the one that names the images.
    file_columns: list[str]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {column: position for position, column in enumerate(self.columns)}

    def value(self, row: Row, column: str) -> str:
        return row.cell(self._positions[column])

    def values(self, column: str) -> list[str]:
        """Without the empty ones."""
        return [value for row in self.rows if (value := self.value(row, column))]


def parse_table(name: str, text: str, index: FileIndex, column_names: Sequence[str] = ()) -> Table | None:
    """None if nothing in the text refers to the images."""
    is_json = name.lower().endswith((".json", ".jsonl"))
    rows = _records(name, text) if is_json else _best_rows(name, text, index)
    _check_width(name, rows)
    if not (fits := _column_fits(rows, index)):
        return None
    positions = [position for position, fit in fits.items() if fit >= _RIVAL_SHARE * max(fits.values())]
    header, rows = (
        (rows[0], rows[1:]) if is_json else _split_off_header(rows, positions[0], index, column_names)
    )
    columns = _column_names(header.cells if header else [], max((len(row.cells) for row in rows), default=0))
    for row in rows:
        if header and any(row.cells[len(header.cells) :]):
            raise HalftoneError(
                f"{name} line {row.line} has more cells than the header in line {header.line}. "
                f"Name every column, and put quotes around cells that hold the separator"
            )
    # Numbered labels can look like the names of numbered files.
    fitting = [columns[position] for position in positions if plain(columns[position]) not in LABEL_NAMES]
    return Table(name, columns, rows, fitting) if fitting and rows else None


def _best_rows(name: str, text: str, index: FileIndex) -> list[Row]:
    best, best_rows = (False, 0, 0), list[Row]()
    for separator in _SEPARATORS:
        # A space or a colon is more often part of a cell, so those are a last resort.
        if separator in ": " and best[0]:
            break
        if separator in text or separator == ",":
            reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
            rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
            rows = [row for row in rows if row.filled]
            _check_quotes(name, rows, separator, index)
            if (score := _score(rows, _column_fits(rows, index))) > best:
                best, best_rows = score, rows
    return best_rows


def _check_quotes(name: str, rows: list[Row], separator: str, index: FileIndex) -> None:
    """A quote that is left open swallows the lines after it."""
    for row in rows:
        for cell in row.cells:
            swallowed = [line.split(separator) for line in cell.split("\n")[1:]]
            alike = (cells for cells in swallowed if len(cells) > 1 and len(cells) >= len(row.cells))
            if any(index.match(part.strip(' "')) for cells in alike for part in cells):
                raise HalftoneError(
                    f"{name} line {row.line - len(swallowed)}: a cell runs on over the rows below it. "
                    f"Is a quote left open there?"
                )


def _check_width(name: str, rows: list[Row]) -> None:
    if (width := max((len(row.cells) for row in rows), default=0)) > MAX_COLUMNS:
        raise HalftoneError(f"{name} has {width:,} columns, which is over the limit of {MAX_COLUMNS:,}")


def _records(name: str, text: str) -> list[Row]:
    """JSON Lines, or a JSON list of objects, under a header row. Other JSON is no table."""
    records: list[tuple[int, object]] = []
    try:
        if name.lower().endswith(".jsonl"):
            for number, line in enumerate(text.split("\n"), 1):
                records += [(number, json.loads(line))] if line.strip() else []
        elif isinstance(content := json.loads(text), list):
            records = list(enumerate(content, 1))
    except (ValueError, RecursionError):
        if name.lower().endswith(".jsonl"):
            raise HalftoneError(f"{name} line {number} is not valid JSON") from None
    objects = [(line, record) for line, record in records if isinstance(record, dict)]
    header = Row(0, list(dict.fromkeys(key for _, record in objects for key in record)))
    _check_width(name, [header])

    def cell(value: object) -> str:
        return value.strip() if isinstance(value, str) else "" if value is None else json.dumps(value)

    return [header, *(Row(line, [cell(record.get(key)) for key in header.cells]) for line, record in objects)]


def _column_fits(rows: list[Row], index: FileIndex) -> dict[int, int]:
    """For each column that names images, a weight that grows with how many, and how exactly."""
    columns: dict[int, set[str]] = {}
    for row in rows:
        for position, cell in enumerate(row.cells):
            columns.setdefault(position, set()).add(cell)
    # Where a column holds file names, row numbers must not stand in for it, even if it fits no file.
    named = [p for p, cells in columns.items() if 2 * sum(map(has_image_suffix, cells)) > len(cells)]
    fits = {p: sum(m.strength[1] for m in map(index.match, columns[p]) if m) for p in named or columns}
    return {position: fit for position, fit in fits.items() if fit}


def _score(rows: list[Row], fits: dict[int, int]) -> tuple[bool, int, int]:
    """The right separator gives several columns, one of which names the images."""
    if not fits:
        return False, 0, 0
    width, regular = Counter(len(row.cells) for row in rows).most_common(1)[0]
    return width > 1, max(fits.values()), regular


def _split_off_header(
    rows: list[Row], position: int, index: FileIndex, given: Sequence[str]
) -> tuple[Row | None, list[Row]]:
    """The header is among the rows above the first image; titles and notes may be there too."""
    known = FILE_NAMES | LABEL_NAMES | set(map(plain, given))
    width = Counter(row.filled for row in rows).most_common(1)[0][0]
    header, best = None, (False, False, 0)
    for row in rows:
        cell = row.cell(position)
        if plain(cell) not in known and (index.match(cell) or has_image_suffix(cell)):
            break
        names = sum(plain(cell) in known for cell in row.cells)
        wide_enough = row.filled >= min(width, 2)
        rank = (wide_enough and bool(cell), wide_enough and names > 0, min(row.filled, width))
        if rank[0] and not cell.isdigit() and rank > best:
            header, best = row, rank
    if header is None:
        return None, [row for row in rows if row.filled >= min(width, 2) or index.match(row.cell(position))]
    # Joined exports repeat their header.
    return header, [row for row in rows if row.line > header.line and row.cells != header.cells]


def _column_names(header: list[str], width: int) -> list[str]:
    """A column without a name of its own goes by its number, from 1."""
    names: dict[str, None] = {}
    for position in range(max(width, len(header))):
        name = header[position] if position < len(header) else ""
        name = name or str(position + 1)
        names[f"{name} ({position + 1})" if name in names else name] = None
    return list(names)
