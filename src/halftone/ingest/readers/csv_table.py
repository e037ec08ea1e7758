"""Parsing a CSV file whose separator, header row and file column are all unknown. Every cell stays text."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from halftone.config.data import DataSettings
from halftone.core.errors import HalftoneError
from halftone.ingest.readers.columns import FILE_NAMES, LABEL_NAMES, named_column, only_column, plain
from halftone.ingest.readers.file_index import FileIndex, has_image_suffix
from halftone.ingest.readers.text import read_text
from halftone.ingest.source_files import SourceFile

_SEPARATORS = ",;\t|: "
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
class Table:
    name: str
    columns: list[str]
    rows: list[Row]
    file_column: str

    def value(self, row: Row, column: str) -> str:
        return row.cell(self.columns.index(column))


def parse_table(file: SourceFile, index: FileIndex, settings: DataSettings) -> Table | None:
    """None if nothing in the file refers to the images."""
    text = read_text(file, settings.labels_encoding)
    rows: list[Row] = []
    fits: dict[int, int] = {}
    best = (False, 0, 0)
    for separator in _SEPARATORS:
        # A space or a colon is more often part of a cell, so those are a last resort.
        if separator in ": " and best[0]:
            break
        if separator in text or separator == ",":
            tried = _rows(text, separator)
            tried_fits = _column_fits(tried, index)
            score = _score(tried, tried_fits)
            if score > best:
                best, rows, fits = score, tried, tried_fits
    if not fits:
        return None

    positions = [position for position, fit in fits.items() if fit >= _RIVAL_SHARE * max(fits.values())]
    header, rows = _split_off_header(rows, positions[0], index, settings)
    columns = _column_names(header.cells if header else [], max((len(row.cells) for row in rows), default=0))
    if settings.file_column:
        file_column = named_column("file_column", settings.file_column, columns, file.name)
    # Numbered labels can look like the names of numbered files.
    elif fitting := [columns[p] for p in positions if plain(columns[p]) not in LABEL_NAMES]:
        file_column = only_column("file_column", fitting, FILE_NAMES, file.name)
    else:
        return None
    for row in rows:
        if header and any(row.cells[len(header.cells) :]):
            raise HalftoneError(
                f"{file.name} line {row.line} has more cells than the header in line {header.line}. "
                f"Name every column, and put quotes around cells that hold the separator"
            )
    return Table(file.name, columns, rows, file_column)


def _rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return [row for row in rows if row.filled]
    except csv.Error:
        return []


def _column_fits(rows: list[Row], index: FileIndex) -> dict[int, int]:
    """For each column that names images, a weight that grows with how many, and how exactly."""
    fits: dict[int, int] = {}
    for position in range(max((len(row.cells) for row in rows), default=0)):
        matches = map(index.match, {row.cell(position) for row in rows})
        if fit := sum(match.strength[1] for match in matches if match):
            fits[position] = fit
    return fits


def _score(rows: list[Row], fits: dict[int, int]) -> tuple[bool, int, int]:
    """The right separator gives several columns, one of which names the images."""
    if not fits:
        return False, 0, 0
    width, regular = Counter(len(row.cells) for row in rows).most_common(1)[0]
    return width > 1, max(fits.values()), regular


def _split_off_header(
    rows: list[Row], position: int, index: FileIndex, settings: DataSettings
) -> tuple[Row | None, list[Row]]:
    """The header is among the rows above the first image; titles and notes may be there too."""
    given = (settings.file_column, settings.label_column, settings.group_column)
    known = FILE_NAMES | LABEL_NAMES | {plain(name) for name in given if name}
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
    names: list[str] = []
    for position in range(max(width, len(header))):
        name = header[position] if position < len(header) else ""
        name = name or str(position + 1)
        names.append(f"{name} ({position + 1})" if name in names else name)
    return names
