"""Excel and OpenDocument workbooks. A cell becomes the text that saving it as CSV would give."""

import io
import zipfile
from collections.abc import Iterator
from datetime import datetime
from xml.etree import ElementTree

from halftone.core.errors import HalftoneError
from halftone.data.readers.file_index import FileIndex
from halftone.data.readers.table import SHEET_MARK, Grid, Row
from halftone.data.sources.source_files import SourceFile, printable

MAX_UNPACKED_BYTES = 1 << 30
_OPEN_DOCUMENT = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

# The first and the last cell of a merged range, each as a row and a column from 0.
Merged = tuple[tuple[int, int], tuple[int, int]]


def read_sheets(file: SourceFile, index: FileIndex, encoding: str | None) -> list[Grid]:
    import pandas as pd
    from python_calamine import CalamineError, PasswordError

    content = file.read()
    try:
        _check_size(file.name, content)
        with pd.ExcelFile(io.BytesIO(content), engine="calamine") as workbook:
            grids = []
            for name in map(str, workbook.sheet_names):
                frame = pd.read_excel(workbook, name, header=None, dtype=object, na_filter=False)
                cells = [list(map(_text, row)) for row in frame.to_numpy()]
                merged = workbook.book.get_sheet_by_name(name).merged_cell_ranges
                _fill_merged(cells, list(_merged_in_ods(content, name)) if merged is None else merged)
                rows = [Row(number, row) for number, row in enumerate(cells, 1) if any(row)]
                grids.append(Grid(f"{file.name}{SHEET_MARK}{printable(name)}", rows))
    except PasswordError:
        raise HalftoneError(f"{file.name} has a password. Save it without one") from None
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise HalftoneError(
            f"{file.name} cannot be read as a workbook ({error}). Save it again, or name it in data.exclude"
        ) from None
    return grids


def _check_size(name: str, content: bytes) -> None:
    if content.startswith(b"PK"):
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if size > MAX_UNPACKED_BYTES:
            raise HalftoneError(f"{name} unpacks to more than the limit of 1 GiB. Save its labels as CSV")


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return printable(str(value)).strip()


def _fill_merged(cells: list[list[str]], ranges: list[Merged]) -> None:
    """A label that is merged over several rows holds for each, though only the first stores it."""
    for (top, column), (bottom, _) in ranges:
        for row in cells[top + 1 : bottom + 1]:
            if column < len(row):
                row[column] = cells[top][column]


def _merged_in_ods(content: bytes, sheet: str) -> Iterator[Merged]:
    """calamine gives the merged ranges of Excel's formats only."""

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_OPEN_DOCUMENT}number-{what}", 1))

    archive = zipfile.ZipFile(io.BytesIO(content))
    if "content.xml" not in archive.namelist() or b"rows-spanned" not in (xml := archive.read("content.xml")):
        return
    for table in ElementTree.fromstring(xml).iter(f"{_OPEN_DOCUMENT}table"):
        top = 0
        for row in (
            table.iter(f"{_OPEN_DOCUMENT}table-row") if table.get(f"{_OPEN_DOCUMENT}name") == sheet else ()
        ):
            column = 0
            for cell in row:
                yield (top, column), (top + count(cell, "rows-spanned") - 1, column)
                column += count(cell, "columns-repeated")
            top += count(row, "rows-repeated")
