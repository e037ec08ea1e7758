"""Proposes how one table is read: its file, label, split and group columns."""

from collections.abc import Iterator

from halftone.config.data import DataSettings
from halftone.config.layout import Part
from halftone.formats.packed import Split
from halftone.ingest.readers.columns import (
    FILE_NAMES,
    LABEL_NAMES,
    SPLIT_NAMES,
    likeliest,
    named_column,
    only_column,
    plain,
)
from halftone.ingest.readers.csv_table import Table
from halftone.ingest.readers.inventory import Inventory
from halftone.ingest.readers.labels import is_flag_column
from halftone.ingest.readers.split_names import split_named
from halftone.ingest.source_files import SourceFile

Labels = str | list[str]


def table_part(table: Table, split: Split | None, inventory: Inventory, settings: DataSettings) -> Part:
    """As yet without labels. `split` is the one that the table's own name stands for."""
    split = split or inventory.root.split_along(table.name.split("/")[:-1])
    if settings.file_column:
        file_column = named_column("data.file_column", settings.file_column, table.columns, table.name)
    else:
        file_column = only_column("file_column", table.file_columns, FILE_NAMES, table.name)
    group = settings.group_column
    part = Part(
        table=table.name,
        file_column=file_column,
        split=split,
        split_column=next((column for column in table.columns if _gives_splits(table, column)), None),
        group_column=group and named_column("data.group_column", group, table.columns, table.name),
    )
    in_splits = any(
        inventory.root.split_along(file.parts[:-1]) for _, file in named_files(table, part, inventory)
    )
    return part.changed(split="folders") if in_splits and not split else part


def named_files(table: Table, part: Part, inventory: Inventory) -> Iterator[tuple[int, SourceFile]]:
    """Each row's number with the file that it names; of namesakes, one in the table's own folder or split."""
    folder, index = table.name[: table.name.rfind("/") + 1], inventory.index
    for number, row in enumerate(table.rows):
        if match := index.match(table.value(row, part.file_column or "")):
            files = match.files
            if len(files) > 1:
                files = (
                    index.narrowed(files, f"under {folder}", lambda f: [f.name.startswith(folder)], True)
                    or files
                )
                files = (
                    index.narrowed(
                        files, "split", lambda f: [inventory.root.split_along(f.parts[:-1]) or ""], part.split
                    )
                    or files
                )
            yield number, files[0]


def label_choices(table: Table, part: Part, settings: DataSettings) -> list[Labels]:
    """The columns, or the group of 0/1 columns, that could hold the labels."""
    if given := settings.label_column:
        names = [given] if isinstance(given, str) else given
        columns = [named_column("data.label_column", name, table.columns, table.name) for name in names]
        return [columns if len(columns) > 1 else columns[0]]
    taken = (part.file_column, part.split_column, part.group_column)
    values = {column: table.values(column) for column in table.columns if column not in taken}
    filled = [column for column, found in values.items() if found or plain(column) in LABEL_NAMES]
    # Row numbers and constants are no labels.
    likely = [c for c in filled if plain(c) in LABEL_NAMES or 1 < len(set(values[c])) < len(values[c])]
    choices = likeliest(likely or filled, LABEL_NAMES)
    flags = [column for column in filled if is_flag_column(values[column]) and not column.isdigit()]
    if len(flags) < 2 or has_label_column(table, settings):
        return list(choices)
    return [flags, *(column for column in choices if column not in flags)]


def has_label_column(table: Table, settings: DataSettings) -> bool:
    given = [settings.label_column] if isinstance(settings.label_column, str) else settings.label_column
    return not (set(map(plain, given)) if given else LABEL_NAMES).isdisjoint(map(plain, table.columns))


def _gives_splits(table: Table, column: str) -> bool:
    if plain(column) in ("isvalid", "isval", "istest", "istrain", "istraining"):
        return True
    values = set(table.values(column))
    named = [split_named(value) for value in values]
    # Under any name, or none, if it holds different splits and nothing else.
    return any(named) and (
        plain(column) in SPLIT_NAMES
        or (plain(column) not in LABEL_NAMES and all(named) and len(set(named)) > 1)
    )
