"""CSV and plain lists, whose separator is the one that brings out the images' names."""

import csv
import io
from collections import Counter

from halftone.core.errors import HalftoneError
from halftone.data.readers.file_index import FileIndex
from halftone.data.readers.table import Grid, Row, column_fits
from halftone.data.readers.text import read_text
from halftone.data.sources.source_files import SourceFile

_SEPARATORS = ",;\t|: "

# A cell may hold a whole mask.
csv.field_size_limit(2**31 - 1)


def read_delimited(file: SourceFile, index: FileIndex, encoding: str | None) -> list[Grid]:
    text = read_text(file, encoding)
    best, best_rows = (False, 0, 0), list[Row]()
    for separator in _SEPARATORS:
        # A space or a colon is more often part of a cell, so those are a last resort.
        if separator in ": " and best[0]:
            break
        if separator in text or separator == ",":
            reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
            rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
            rows = [row for row in rows if row.filled]
            if '"' in text:
                _check_quotes(file.name, rows, separator, index)
            if rows and (score := _score(rows, index, separator)) > best:
                best, best_rows = score, rows
    return [Grid(file.name, best_rows, label_columns=_label_studio_columns(best_rows))]


def _score(rows: list[Row], index: FileIndex, separator: str) -> tuple[bool, int, int]:
    """The right separator gives several columns, one of which names the images if any does."""
    width, regular = Counter(len(row.cells) for row in rows).most_common(1)[0]
    if fits := column_fits(rows, index):
        return width > 1, max(fits.values()), regular
    return False, 0, 1 + regular * (width > 1) * (1 if separator in ": " else 2)


def _label_studio_columns(rows: list[Row]) -> list[str]:
    return ["choice"] if rows and {"annotation_id", "choice"} <= set(rows[0].cells) else []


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
