"""The formats that hold labels: CSV and plain lists, workbooks, and JSON.

A format turns a file into grids of text. To add one, write its function and list it in TABLE_READERS.
"""

import csv
import io
import json
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

from halftone.core.errors import HalftoneError
from halftone.data.readers.samples import UNLABELLED
from halftone.data.sources.files import SourceFile, printable
from halftone.data.tables.file_index import FileIndex, has_image_suffix
from halftone.data.tables.table import SHEET_MARK, Grid, Row, check_width, column_fits

_SEPARATORS = ",;\t|: "

# A cell may hold a whole mask.
csv.field_size_limit(2**31 - 1)

MAX_UNPACKED_BYTES = 1 << 30
_OPEN_DOCUMENT = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

# The first and the last cell of a merged range, each as a row and a column from 0.
Merged = tuple[tuple[int, int], tuple[int, int]]

Record = dict[str, Any]
# One annotation's labels, by the form's question and by whether that is about the whole image.
_Answers = dict[tuple[str, bool], list[str]]

# Label Studio's older exports say `completions`.
_ANNOTATIONS = {"annotations", "completions"}


def read_text(file: SourceFile, encoding: str | None = None) -> str:
    """UTF-8, or the Unicode that a byte-order mark declares. Bytes cannot tell one code page from another."""
    content = file.read()
    try:
        text = printable(content.decode(encoding or json.detect_encoding(content))).removeprefix("\ufeff")
    except UnicodeError:
        raise HalftoneError(
            f"{file.name} is not in the encoding {encoding or 'UTF-8'}. Save it as UTF-8, or set "
            f"data.labels_encoding to its code page, such as cp1252, cp1251 or shift_jis"
        ) from None
    if "\0" * 8 in text:  # as a crash leaves them
        raise HalftoneError(f"{file.name} holds zero bytes, so it is damaged or is no text. Save it again")
    return text


def read_delimited(file: SourceFile, index: FileIndex, encoding: str | None) -> list[Grid]:
    """CSV and plain lists. The separator is the one that brings out the images' names."""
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
    header = best_rows[0].cells if best_rows else []
    return [Grid(file.name, best_rows, label_columns=_label_studio_columns(header))]


def _score(rows: list[Row], index: FileIndex, separator: str) -> tuple[bool, int, int]:
    """The right separator gives several columns, one of which names the images if any does."""
    width, regular = Counter(len(row.cells) for row in rows).most_common(1)[0]
    if fits := column_fits(rows, index):
        return width > 1, max(fits.values()), regular
    weight = 0 if width == 1 else 1 if separator in ": " else 2
    return False, 0, 1 + weight * regular


def _label_studio_columns(header: list[str]) -> list[str]:
    """Its CSV and JSON-MIN exports are flat, and its default form calls the labels `choice`."""
    return ["choice"] if {"annotation_id", "choice"} <= set(header) else []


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


def read_sheets(file: SourceFile, index: FileIndex, encoding: str | None) -> list[Grid]:
    """Excel and OpenDocument workbooks. A cell becomes the text that saving it as CSV would give."""
    import pandas as pd
    from python_calamine import CalamineError, PasswordError

    content = file.read()
    try:
        members = zipfile.ZipFile(io.BytesIO(content)).infolist() if content.startswith(b"PK") else []
        if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
            raise HalftoneError(
                f"{file.name} unpacks to more than the limit of 1 GiB. Save its labels as CSV"
            )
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
        if table.get(f"{_OPEN_DOCUMENT}name") != sheet:
            continue
        top = 0
        for row in table.iter(f"{_OPEN_DOCUMENT}table-row"):
            column = 0
            for cell in row:
                yield (top, column), (top + count(cell, "rows-spanned") - 1, column)
                column += count(cell, "columns-repeated")
            top += count(row, "rows-repeated")


def read_json_lines(file: SourceFile, index: FileIndex, encoding: str | None) -> list[Grid]:
    records = []
    for number, line in enumerate(read_text(file, encoding).split("\n"), 1):
        try:
            records += [(number, json.loads(line))] if line.strip() else []
        except (ValueError, RecursionError):
            raise HalftoneError(f"{file.name} line {number} is not valid JSON") from None
    return [_grid(file.name, records)]


def read_json(file: SourceFile, index: FileIndex, encoding: str | None) -> list[Grid]:
    """Label Studio's and COCO's exports, lists of records, and maps from a file to its label."""
    try:
        content = json.loads(read_text(file, encoding))
    except json.JSONDecodeError as error:
        raise HalftoneError(f"{file.name} line {error.lineno} is not valid JSON") from None
    except (ValueError, RecursionError):
        raise HalftoneError(f"{file.name} is not valid JSON") from None
    if isinstance(content, list):
        if any(isinstance(task, dict) and "data" in task and _ANNOTATIONS & task.keys() for task in content):
            return [_label_studio(file.name, content)]
        return [_grid(file.name, enumerate(content, 1))]
    if not isinstance(content, dict):
        return []
    if {"images", "annotations", "categories"} <= content.keys():
        return [_coco(file.name, content)]
    if 2 * sum(map(has_image_suffix, content)) > len(content):
        records = ({"file": k} | (v if isinstance(v, dict) else {"value": v}) for k, v in content.items())
        return [_grid(file.name, enumerate(records, 1))]
    return []


def _grid(name: str, records: Iterable[tuple[int, object]], label_columns: Iterable[str] = ()) -> Grid:
    objects = [(line, record) for line, record in records if isinstance(record, dict)]
    keys = list(dict.fromkeys(key for _, record in objects for key in record))
    check_width(name, len(keys))
    rows = [Row(line, [_cell(record.get(key)) for key in keys]) for line, record in objects]
    return Grid(name, rows, list(map(printable, keys)), list(label_columns) or _label_studio_columns(keys))


def _cell(value: object) -> str:
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return printable(text.encode(errors="backslashreplace").decode()).strip()


def _one_or_list(labels: Iterable[object]) -> object:
    distinct = list(dict.fromkeys(map(str, labels)))
    return distinct if len(distinct) > 1 else "".join(distinct)


def _coco(name: str, content: Record) -> Grid:
    """An image's labels are the categories of its annotations. Its other fields become columns."""
    try:
        categories = {str(category["id"]): category["name"] for category in content["categories"]}
        images = {str(image["id"]): image for image in content["images"]}
        if len(images) < len(content["images"]) or len(categories) < len(content["categories"]):
            raise HalftoneError(f"{name} gives the same id to several images or categories")
        if nameless := [key for key, category in categories.items() if category in (None, "")]:
            raise HalftoneError(f"{name}: category {nameless[0]} has no name")
        labels = defaultdict(list)
        for number, annotation in enumerate(content["annotations"], 1):
            if (category := str(annotation["category_id"])) not in categories:
                raise HalftoneError(
                    f"{name}: annotation {number} has category {category}, which is not listed"
                )
            labels[str(annotation["image_id"])].append(categories[category])
        records = [
            {"file_name": image["file_name"], "label": _one_or_list(labels[key]) or UNLABELLED}
            | {k: v for k, v in image.items() if k not in ("id", "label") and not k.endswith("url")}
            for key, image in images.items()
        ]
    except (KeyError, TypeError, AttributeError) as error:
        lack = f"an entry lacks {error}" if isinstance(error, KeyError) else "its lists do not hold objects"
        raise HalftoneError(f"{name} looks like COCO's format, but {lack}") from None
    return _grid(name, enumerate(records, 1), ["label"])


def _label_studio(name: str, tasks: list[Any]) -> Grid:
    """A row for each annotation, as in its CSV export, with a column for each question of the form."""
    try:
        answered = [
            (number, task["data"], answers)
            for number, task in enumerate(tasks, 1)
            for answers in list[_Answers | None](_answers(task)) or [None]
        ]
        questions = list(dict.fromkeys(question for _, _, answers in answered for question in answers or ()))
        # Whole-image questions go before boxes and outlines.
        whole = [question for question, is_whole in questions if is_whole]
        columns = list(dict.fromkeys(question for question, _ in questions)) or ["label"]
        records = []
        for number, data, answers in answered:
            given = {question: _one_or_list(labels) for (question, _), labels in (answers or {}).items()}
            blank = dict.fromkeys(columns, UNLABELLED if answers is None else "")
            records.append((number, data | blank | given))
    except (KeyError, TypeError, AttributeError, IndexError):
        raise HalftoneError(
            f"{name} looks like Label Studio's export, but its nested values differ. Export it as CSV"
        ) from None
    return _grid(name, records, whole or columns)


def _answers(task: Record) -> Iterator[_Answers]:
    """Those of each annotation that counts. Predictions are no labels."""
    made = [
        annotation
        for key in sorted(_ANNOTATIONS)
        for annotation in task.get(key) or ()
        if not annotation.get("was_cancelled") and not annotation.get("skipped")
    ]
    for annotation in [entry for entry in made if entry.get("ground_truth")] or made:
        answers: _Answers = defaultdict(list)
        for result in annotation["result"]:
            kind, value = result.get("type", "choices").lower(), result.get("value", {})
            question = str(result.get("from_name") or "label")
            if kind == "taxonomy":
                answers[question, True] += [path[-1] for path in value[kind]]
            elif kind == "choices" or kind.endswith("labels"):
                answers[question, kind == "choices"] += value[kind]
        yield answers


# Each takes a file, the dataset's images and data.labels_encoding.
TABLE_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_sheets),
    **dict.fromkeys((".jsonl", ".ndjson"), read_json_lines),
    ".json": read_json,
}
# Text and JSON hold other things too, so such a file counts only if it clearly names the images.
ONLY_TABLES = TABLE_READERS.keys() - {".txt", ".json"}


def suffix_of(file: SourceFile) -> str:
    return PurePosixPath(file.base_name).suffix


def read_grids(file: SourceFile, index: FileIndex, encoding: str | None) -> list[Grid]:
    """A file that the user names may have any extension, and is then taken for text."""
    grids = TABLE_READERS.get(suffix_of(file), read_delimited)(file, index, encoding)
    return [grid for grid in grids if grid.rows]
