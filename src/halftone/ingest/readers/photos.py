"""Image files, labelled by their folders or by tables: deciding which."""

import re

from halftone.config.data import DataSettings
from halftone.core.errors import HalftoneError
from halftone.core.params import unknown_choice
from halftone.ingest.readers.csv_table import Table, parse_table
from halftone.ingest.readers.file_index import FileIndex
from halftone.ingest.readers.folders import read_folders
from halftone.ingest.readers.tables import has_label_column, read_tables
from halftone.ingest.samples import Source, some_of
from halftone.ingest.source_files import SourceFile

# Kaggle's sample_submission.csv names the test images, with made-up labels.
_TABLE_NAME = re.compile(r"(?!.*submission).*\.[ct]sv|(labels?|train|val|valid|test)\.txt")


def read_photos(images: list[SourceFile], others: list[SourceFile], settings: DataSettings) -> Source:
    candidates = _table_files(others, settings)
    index = FileIndex(images if candidates else [])
    tables = [table for file in candidates if (table := parse_table(file, index, settings))]
    source = _read_labels(images, tables, index, settings)
    if len({sample.label for sample in source.samples}) < 2 and not tables:
        _explain_missing_labels(candidates, others, images)
    read = {table.name for table in tables}
    source.findings.lines["ignored_files"] += (file.name for file in others if file.name not in read)
    return source


def _table_files(files: list[SourceFile], settings: DataSettings) -> list[SourceFile]:
    if settings.labels_from == "folders" and not settings.group_column:
        return []
    if not settings.labels_file:
        return [file for file in files if _TABLE_NAME.fullmatch(file.base_name)]
    named = [file for file in files if file.name == settings.labels_file] or [
        file for file in files if file.name.endswith(f"/{settings.labels_file}")
    ]
    if not named:
        choices = [file.name for file in files if file.base_name.endswith((".csv", ".tsv", ".txt"))][:20]
        raise HalftoneError(f"data.labels_file: {unknown_choice('file', settings.labels_file, choices)}")
    return named


def _read_labels(
    images: list[SourceFile], tables: list[Table], index: FileIndex, settings: DataSettings
) -> Source:
    keys = [key for key in ("labels_file", "file_column", "label_column") if getattr(settings, key)]
    keys += ["labels_from"] if settings.labels_from == "table" else []
    wants_table = bool(keys) and settings.labels_from != "folders"
    if not tables:
        if wants_table or settings.group_column:
            key = keys[0] if wants_table else "group_column"
            raise HalftoneError(f"data.{key} is set, but no CSV file in the dataset names any of its images")
        return read_folders(images)
    if wants_table:
        return read_tables(tables, images, index, settings)

    folders = read_folders(images)
    labels = {sample.name: sample.label for sample in folders.samples}
    if settings.labels_from == "auto" and not _folders_are_classes(labels, tables, index, settings):
        return read_tables(tables, images, index, settings)
    if settings.group_column:
        return read_tables(tables, images, index, settings, labels)
    names = some_of([table.name for table in tables])
    folders.findings.notes.append(f"Labels come from the folders; data.labels_from=table reads {names}.")
    return folders


def _folders_are_classes(
    labels: dict[str, str], tables: list[Table], index: FileIndex, settings: DataSettings
) -> bool:
    """Folders beside a table may be classes, or only batches such as `part1` and `part2`."""
    classes = sorted(set(labels.values()))
    if len(classes) < 2:
        return False
    if 2 * sum(len(table.rows) for table in tables) < len(labels):
        return True
    if any(has_label_column(table, settings) for table in tables):
        return False
    rivals = []
    for table in tables:
        matches = ((row, index.match(table.value(row, table.file_column))) for row in table.rows)
        rows = [(row, labels.get(match.files[0].name)) for row, match in matches if match]
        for column in table.columns:
            pairs = {(table.value(row, column), label) for row, label in rows if label}
            values = {value for value, _ in pairs}
            if 1 < len(values) == len(pairs) == len({label for _, label in pairs}):
                return True
            if 1 < len(values) <= len(rows) / 2 and column not in (table.file_column, settings.group_column):
                rivals.append(f"{column!r} of {table.name}")
    if rivals:
        raise HalftoneError(
            f"dataset: the labels could be the folders ({some_of(classes)}) or the column {some_of(rivals)}. "
            f"Set data.labels_from=folders, or data.label_column to the column's name"
        )
    return True


def _explain_missing_labels(
    candidates: list[SourceFile], others: list[SourceFile], images: list[SourceFile]
) -> None:
    if candidates:
        raise HalftoneError(
            f"dataset: there are no class folders, and no column of {some_of([f.name for f in candidates])} "
            f"names any of the images, such as {images[0].name}"
        )
    if books := [file.name for file in others if file.base_name.endswith((".xlsx", ".xls", ".ods"))]:
        raise HalftoneError(
            f"dataset: there are no class folders. If {books[0]} holds the labels, save it as CSV"
        )
