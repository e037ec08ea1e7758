"""What a table's rows say about the images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.data.packed import Split
from halftone.data.readers.columns import FILE_NAMES, as_list, named_column, only_column
from halftone.data.readers.file_index import Likeness
from halftone.data.readers.flags import Flags
from halftone.data.readers.inventory import Inventory
from halftone.data.readers.labels import is_nested, labels_in
from halftone.data.readers.samples import some_of, tidy_label, without_extension
from halftone.data.readers.split_names import column_splits
from halftone.data.readers.table import Row, Table
from halftone.data.readers.untagged import UNLABELLED
from halftone.data.sources.source_files import SourceFile

# A part's images by name, each with the label that its place or name gives it, if any.
Scope = dict[str, tuple[SourceFile, str]]


@dataclass(slots=True)
class Annotation:
    """What one row, or one folder, says of a file."""

    file: SourceFile
    labels: tuple[str, ...]
    split: Split | None
    part: Part
    group: str | None = None
    where: str = ""
    strength: tuple[int, Likeness] = (0, Likeness.NAME)
    # Its label cell is empty, unlike a row of zeros or `[]`, which say that no class applies.
    is_blank: bool = False


def table_claims(
    part: Part, inventory: Inventory, scope: Scope
) -> tuple[list[Annotation], dict[tuple[str, int], str]]:
    """The claims on files in `scope`, and a line for each row that names none of them."""
    assert part.table is not None
    table = inventory.catalog.only(part.table, "layout: table")

    def column(key: str) -> Any:
        name = getattr(part, key)
        return name and named_column(f"layout: {key}", name, table.columns, table.name)

    file_column = column("file_column") or only_column(
        "file_column", table.file_columns, FILE_NAMES, table.name
    )
    label_columns = [
        named_column("layout: label_column", name, table.columns, table.name)
        for name in as_list(part.label_column)
    ]
    labels_of = label_reader(table, label_columns, part.label_separator, inventory.uncertain)
    split_of, group_column = _split_reader(table, column("split_column")), column("group_column")
    claims, missing, in_scope = [], {}, f"in {part.images} without {part.exclude}, {part.rest}"
    for row in table.rows:
        cell = table.value(row, file_column)
        where, match = f"{table.name} line {row.line}", inventory.index.match(cell)
        files = match and inventory.index.narrowed(match.files, in_scope, lambda f: [f.name in scope], True)
        if not match or not files:
            missing[part.table, row.line] = f"{where}: {cell or '(no file name)'}"
            continue
        labels = labels_of(row)
        split = split_of(row) or (None if part.split == "folders" else part.split)
        label = labels[0] if len(labels) == 1 else ""
        file, *namesakes = _narrowed(files, inventory, cell, table, row, split, label)
        if namesakes:
            raise HalftoneError(
                f"{where}: {cell!r} could be any of {some_of([one.name for one in (file, *namesakes)])}. "
                f"Give the folder and the extension in that column, or leave some out with data.exclude"
            )
        if not label_columns and (label := scope[file.name][1]):
            labels = (label,)
        if split is None and part.split == "folders":
            split = inventory.root.split_along(file.parts[:-1], label)
        group = table.value(row, group_column) if group_column else ""
        is_blank = len(label_columns) == 1 and not table.value(row, label_columns[0])
        claims.append(
            Annotation(file, labels, split, part, group or None, f"{where}: {cell}", match.strength, is_blank)
        )
    return claims, missing


def named_files(table: Table, part: Part, inventory: Inventory) -> Iterator[tuple[Row, SourceFile]]:
    """Each row that names a file, with the likeliest of its namesakes."""
    for row in table.rows:
        if match := inventory.index.match(cell := table.value(row, part.file_column or "")):
            yield row, _narrowed(match.files, inventory, cell, table, row, part.split, "")[0]


def label_reader(
    table: Table, columns: list[str], separator: str | None, uncertain: str
) -> Callable[[Row], tuple[str, ...]]:
    """From a row to its labels: the one column's, or the names of the columns that say yes."""
    if len(columns) < 2:
        return lambda row: _named(table, row, columns[0], separator) if columns else ()

    def cells(row: Row) -> list[str]:
        return [table.value(row, column) for column in columns]

    flags = Flags(list(map(tidy_label, columns)), list(map(cells, table.rows)), uncertain)

    def flagged(row: Row) -> tuple[str, ...]:
        labels = flags.labels(cells(row), f"{table.name} line {row.line}")
        return (UNLABELLED,) if labels is None else labels

    return flagged


def _named(table: Table, row: Row, column: str, separator: str | None) -> tuple[str, ...]:
    if is_nested(cell := table.value(row, column)):
        raise HalftoneError(
            f"{table.name} line {row.line}: column {column!r} holds nested values, which are no labels. "
            f"Export the labels as CSV, with a column for the file and one for its label"
        )
    if "\n" in cell and separator != "\n":
        raise HalftoneError(
            f"{table.name} line {row.line}: the label runs over several lines. Is a quote left open above it?"
        )
    return labels_in(cell, separator)


def _split_reader(table: Table, column: str | None) -> Callable[[Row], Split | None]:
    splits = column_splits(column, table.values(column)) if column else {}

    def split_of(row: Row) -> Split | None:
        if column and (value := table.value(row, column)):
            if value not in splits:
                raise HalftoneError(
                    f"{table.name} line {row.line}: {value!r} in column {column!r} is not train, val or test"
                )
            return splits[value]
        return None

    return split_of


def _narrowed(
    files: list[SourceFile],
    inventory: Inventory,
    cell: str,
    table: Table,
    row: Row,
    split: str | None,
    label: str,
) -> list[SourceFile]:
    """Of files with the same name, those that the table's place, the split or the row's cells point to."""
    if len(files) == 1:
        return files
    folder, path = table.name[: table.name.rfind("/") + 1], cell.replace("\\", "/")
    traits: tuple[tuple[str, Any, object], ...] = (
        (f"under {folder}", lambda file: [file.name.startswith(folder)], True),
        ("split", lambda file: [inventory.root.split_along(file.parts[:-1]) or ""], split),
        ("path", lambda file: [file.name, without_extension(file.name)], folder + path),
        ("tagged", lambda file: [file.name not in inventory.untagged_folders], True),
        ("folders", lambda file: file.parts[:-1], label),
        ("name", lambda file: [file.parts[-1]], path.rpartition("/")[2]),
    )
    for trait, of, wanted in traits:
        if len(files) > 1:
            files = inventory.index.narrowed(files, trait, of, wanted) or files
    # Another cell, such as a patient's number, may name the folder. Two that differ settle nothing.
    others = set(row.cells) - {cell}
    found = [inventory.index.narrowed(files, "folders", lambda f: f.parts[:-1], other) for other in others]
    single = {own[0].name: own for own in found if len(own) == 1}
    return single.popitem()[1] if len(single) == 1 else files
