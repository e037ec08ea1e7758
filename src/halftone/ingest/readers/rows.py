"""What a table's rows say about the images."""

from dataclasses import dataclass
from typing import Any

from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.formats.packed import Split
from halftone.ingest.readers.columns import FILE_NAMES, named_column, only_column
from halftone.ingest.readers.csv_table import Row, Table
from halftone.ingest.readers.file_index import Likeness
from halftone.ingest.readers.inventory import Inventory
from halftone.ingest.readers.labels import as_flag, labels_in
from halftone.ingest.readers.split_names import split_named
from halftone.ingest.samples import some_of, tidy_label, without_extension
from halftone.ingest.source_files import SourceFile


@dataclass(slots=True)
class Claim:
    """What one row, or one folder, says of a file."""

    file: SourceFile
    labels: tuple[str, ...]
    split: Split | None
    part: Part
    group: str | None = None
    where: str = ""
    strength: tuple[int, Likeness] = (0, Likeness.NAME)


def table_claims(
    part: Part, inventory: Inventory, scope: dict[str, tuple[SourceFile, str]]
) -> tuple[list[Claim], dict[tuple[str, int], str]]:
    """The claims on files in `scope`, and a line for each row that names none of them."""
    assert part.table is not None
    label_names = [part.label_column] if isinstance(part.label_column, str) else part.label_column or []
    given = [*label_names, *filter(None, (part.file_column, part.split_column, part.group_column))]
    table = inventory.table(inventory.find(part.table, "layout: table")[0], given)
    if table is None:
        raise HalftoneError(
            f"layout: no column of {part.table} names any image, such as {inventory.images[0].name}"
        )

    def column(key: str) -> Any:
        name = getattr(part, key)
        return name and named_column(f"layout: {key}", name, table.columns, table.name)

    file_column = column("file_column") or only_column(
        "file_column", table.file_columns, FILE_NAMES, table.name
    )
    label_columns = [
        named_column("layout: label_column", name, table.columns, table.name) for name in label_names
    ]
    split_column, group_column = column("split_column"), column("group_column")
    claims, missing, in_scope = [], {}, f"in {part.images} without {part.exclude}"
    for row in table.rows:
        cell = table.value(row, file_column)
        where, match = f"{table.name} line {row.line}", inventory.index.match(cell)
        files = match and inventory.index.narrowed(match.files, in_scope, lambda f: [f.name in scope], True)
        if not match or not files:
            missing[part.table, row.line] = f"{where}: {cell or '(no file name)'}"
            continue
        if isinstance(part.label_column, list) and len(label_columns) > 1:
            labels = _flagged(table, row, label_columns)
        else:
            labels = _named(table, row, label_columns[0], part.label_separator) if label_columns else ()
        split = _row_split(table, row, split_column) or (None if part.split == "folders" else part.split)
        label = labels[0] if len(labels) == 1 else ""
        file = _choose(files, inventory, cell, table.name, split, label, where)
        if not label_columns and (label := scope[file.name][1]):
            labels = (label,)
        if split is None and part.split == "folders":
            split = inventory.root.split_along(file.parts[:-1], label)
        group = table.value(row, group_column) if group_column else ""
        claims.append(Claim(file, labels, split, part, group or None, f"{where}: {cell}", match.strength))
    return claims, missing


def _named(table: Table, row: Row, column: str, separator: str | None) -> tuple[str, ...]:
    if "\n" in (cell := table.value(row, column)) and separator != "\n":
        raise HalftoneError(
            f"{table.name} line {row.line}: the label runs over several lines. Is a quote left open above it?"
        )
    return labels_in(cell, separator)


def _flagged(table: Table, row: Row, columns: list[str]) -> tuple[str, ...]:
    flags = {column: as_flag(table.value(row, column) or "0") for column in columns}
    for column in (column for column, flag in flags.items() if flag is None):
        raise HalftoneError(
            f"{table.name} line {row.line}: {table.value(row, column)!r} in column {column!r} is not 0 or 1"
        )
    return tuple(tidy_label(column) for column, flag in flags.items() if flag)


def _row_split(table: Table, row: Row, column: str | None) -> Split | None:
    if not column or not (value := table.value(row, column)):
        return None
    # A column such as `is_valid` or `is_training` says whether the row is in the split that it names.
    if (flag := as_flag(value)) is not None and (named := split_named(column.replace("isv", "is v"))):
        return named if flag else "test" if named == "train" else "train"
    if (split := split_named(value)) is None:
        raise HalftoneError(
            f"{table.name} line {row.line}: {value!r} in column {column!r} is not train, val or test"
        )
    return split


def _choose(
    files: list[SourceFile],
    inventory: Inventory,
    cell: str,
    table: str,
    split: Split | None,
    label: str,
    where: str,
) -> SourceFile:
    """Of files with the same name, the one that the table's place, the split or the label points to."""
    folder, path = table[: table.rfind("/") + 1], cell.replace("\\", "/")
    traits: tuple[tuple[str, Any, object], ...] = (
        (f"under {folder}", lambda file: [file.name.startswith(folder)], True),
        ("split", lambda file: [inventory.root.split_along(file.parts[:-1]) or ""], split),
        ("path", lambda file: [file.name, without_extension(file.name)], folder + path),
        ("folders", lambda file: file.parts[:-1], label),
        ("name", lambda file: [file.parts[-1]], path.rpartition("/")[2]),
    )
    for trait, of, wanted in traits:
        if len(files) > 1:
            files = inventory.index.narrowed(files, trait, of, wanted) or files
    if len(files) > 1:
        raise HalftoneError(
            f"{where}: {cell!r} could be any of {some_of([file.name for file in files])}. "
            f"Give the folder and the extension in that column, or leave some out with data.exclude"
        )
    return files[0]
