"""The formats that hold labels. A new one is a reader from a file to grids, and an entry here."""

from collections.abc import Callable
from pathlib import PurePosixPath

from halftone.data.readers.delimited import read_delimited
from halftone.data.readers.file_index import FileIndex
from halftone.data.readers.json_exports import read_json, read_json_lines
from halftone.data.readers.sheets import read_sheets
from halftone.data.readers.table import Grid
from halftone.data.sources.source_files import SourceFile

# From a file, the dataset's images and data.labels_encoding.
TableReader = Callable[[SourceFile, FileIndex, str | None], list[Grid]]

TABLE_READERS: dict[str, TableReader] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_sheets),
    **dict.fromkeys((".jsonl", ".ndjson"), read_json_lines),
    ".json": read_json,
}


def suffix_of(file: SourceFile) -> str:
    return PurePosixPath(file.base_name).suffix


def read_grids(file: SourceFile, index: FileIndex, encoding: str | None) -> list[Grid]:
    """A file that the user names may have any extension, and is then taken for text."""
    grids = TABLE_READERS.get(suffix_of(file), read_delimited)(file, index, encoding)
    return [grid for grid in grids if grid.rows]
