"""Tables in any format: finding the header and the column that names the images. Every cell stays text."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from halftone.core.errors import HalftoneError
from halftone.data.tables import columns as headers
from halftone.data.tables.columns import (
    FILE_NAMES,
    LABEL_NAMES,
    plain,
    sounds_like_labels,
    usual_label_columns,
)
from halftone.data.tables.file_index import FileIndex, has_image_suffix

MAX_COLUMNS = 5000
# Joins a workbook's name to a sheet's, where several of its sheets are tables.
SHEET_MARK = "#"
# A column that fits the files this nearly as well as the best one makes the choice ambiguous.
_RIVAL_SHARE = 0.9


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass
class Grid:
    """The rows that a reader found in a file, or in one sheet of it."""

    name: str
    rows: list[Row]
    # Where the format itself says so. Otherwise the header is among the rows, or missing.
    header: list[str] | None = None
    label_columns: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_width(self.name, max((len(row.cells) for row in self.rows), default=0))


@dataclass(eq=False)
class Table:
    name: str
    columns: list[str]
    rows: list[Row]
    # The columns that could be the one that names the images.
    file_columns: list[str]
    # Those that the format, or a name such as `label`, marks as the labels.
    label_columns: list[str]
    # Written by a labelling tool.
    is_export: bool = False

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {column: position for position, column in enumerate(self.columns)}

    @property
    def base_name(self) -> str:
        return self.name.rpartition("/")[2]

    def find(self, name: str | None) -> str | None:
        """The column of that name, in any spelling."""
        return headers.matching_column(name or "", self.columns)

    def require(self, key: str, name: str) -> str:
        return headers.named_column(key, name, self.columns, self.name)

    def file_column(self) -> str:
        return headers.only_column("file_column", self.file_columns, self.name)

    def where(self, row: Row) -> str:
        return f"{self.name} line {row.line}"

    def value(self, row: Row, column: str | None) -> str:
        return row.cell(self._positions[column]) if column else ""

    def values(self, column: str) -> list[str]:
        """Without the empty ones."""
        return [value for row in self.rows if (value := self.value(row, column))]


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise HalftoneError(f"{name} has {width:,} columns, which is over the limit of {MAX_COLUMNS:,}")


def find_table(grid: Grid, index: FileIndex, column_names: Sequence[str] = ()) -> Table | None:
    """None if nothing in the grid refers to the images. `column_names` help to find its header."""
    if not (fits := column_fits(grid.rows, index)):
        return None
    positions = [position for position, fit in fits.items() if fit >= _RIVAL_SHARE * max(fits.values())]
    columns, rows = columns_and_rows(
        grid, positions[0], lambda cell: index.match(cell) or has_image_suffix(cell), column_names
    )
    labels = grid.label_columns or usual_label_columns(columns)
    # Numbered labels can look like the names of numbered files.
    fitting = [
        columns[position]
        for position in positions
        if columns[position] not in labels
        and (not sounds_like_labels(columns[position]) or not all(r.cell(position).isdigit() for r in rows))
    ]
    is_export = bool(grid.label_columns) or "annotation_id" in columns
    return Table(grid.name, columns, rows, fitting, labels, is_export) if fitting and rows else None


def column_fits(rows: list[Row], index: FileIndex) -> dict[int, int]:
    """For each column that names images, a weight that grows with how many, and how exactly."""
    columns = defaultdict(set)
    for row in rows:
        for position, cell in enumerate(row.cells):
            if cell:
                columns[position].add(cell)
    # Where a column holds file names, row numbers must not stand in for it, even if it fits no file.
    named = [p for p, cells in columns.items() if 2 * sum(map(has_image_suffix, cells)) > len(cells)]
    fits = {p: sum(m.likeness for m in map(index.match, columns[p]) if m) for p in named or columns}
    return {position: fit for position, fit in sorted(fits.items()) if fit}


def columns_and_rows(
    grid: Grid, position: int, is_key: Callable[[str], object], column_names: Sequence[str] = ()
) -> tuple[list[str], list[Row]]:
    """The columns' names and the rows of data, which begin at the first key in column `position`."""
    if grid.header is not None:
        return _column_names(grid.header, 0), grid.rows
    header, rows = _split_off_header(grid.rows, position, is_key, column_names)
    for row in rows:
        if header and any(row.cells[len(header.cells) :]):
            raise HalftoneError(
                f"{grid.name} line {row.line} has more cells than the header in line {header.line}. "
                f"Name every column, and put quotes around cells that hold the separator"
            )
    width = max([position + 1, *(len(row.cells) for row in rows)])
    return _column_names(header.cells if header else [], width), rows


def _split_off_header(
    rows: list[Row], position: int, is_key: Callable[[str], object], given: Sequence[str]
) -> tuple[Row | None, list[Row]]:
    """The header is the best of the rows above the first key. Titles and notes may be there too."""
    known = FILE_NAMES | LABEL_NAMES | set(map(plain, given))
    width = Counter(row.filled for row in rows).most_common(1)[0][0]
    header, best, above = None, (False, False, 0), 0
    for row in rows:
        cell = row.cell(position)
        if plain(cell) not in known and is_key(cell):
            break
        names = sum(plain(cell) in known for cell in row.cells)
        wide_enough = row.filled >= min(width, 2)
        rank = (wide_enough and bool(cell), wide_enough and names > 0, min(row.filled, width))
        # Of equals, the one below an empty row is the header: `Site,North` above it is part of the title.
        set_apart = header is not None and row.line > above + 1
        above = row.line
        if rank[0] and not cell.isdigit() and (rank > best or (rank == best and set_apart)):
            header, best = row, rank
    if header is None:
        return None, [row for row in rows if row.filled >= min(width, 2) or is_key(row.cell(position))]
    # Joined exports repeat their header.
    return header, [row for row in rows if row.line > header.line and row.cells != header.cells]


def _column_names(header: list[str], width: int) -> list[str]:
    """A column without a name of its own goes by its number, from 1."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header + [""] * (width - len(header)), 1):
        name = " ".join(cell.split()) or str(number)
        names[f"{name} ({number})" if name in names else name] = None
    return list(names)
