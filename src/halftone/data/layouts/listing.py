"""Proposes how one table is read: its file, label and split columns."""

from dataclasses import dataclass
from functools import cached_property

from halftone.config.data import DataSettings
from halftone.config.layout import Part
from halftone.data.layouts.annotations import named_files
from halftone.data.layouts.inventory import Inventory
from halftone.data.packed import Split
from halftone.data.readers.names import Untagged, column_splits, split_named, splits_named
from halftone.data.sources.files import SourceFile
from halftone.data.tables.cells import as_number, is_flag_column, is_nested
from halftone.data.tables.columns import (
    FILE_NAMES,
    LABEL_NAMES,
    SPLIT_NAMES,
    as_list,
    is_bookkeeping,
    is_coordinate,
    matching_column,
    named_column,
    names_senders,
    only_column,
    plain,
    sounds_like_labels,
    words,
)
from halftone.data.tables.table import Row, Table

# One column, or a column of 0 and 1 for each class.
Labels = str | list[str]

_SPLIT_WORDS = {"split", "splits", "partition", "partitions"}


@dataclass(eq=False)
class Listing:
    """A table with its file and split columns settled, and the candidates for its labels."""

    table: Table
    part: Part
    settings: DataSettings
    # Each row that names a file, with that file.
    rows: list[tuple[Row, SourceFile]]
    # The split that the table's own name stands for.
    named_split: Split | None

    @cached_property
    def untagged(self) -> Untagged:
        return Untagged(self.settings.unlabelled)

    @cached_property
    def files(self) -> set[str]:
        return {file.name for _, file in self.rows}

    def overlaps(self, other: "Listing") -> bool:
        return 2 * len(self.files & other.files) > min(len(self.files), len(other.files))

    @property
    def gives_splits(self) -> bool:
        return bool(self.named_split or self.part.split_column)

    @property
    def has_label_column(self) -> bool:
        """Whether the user, the format or a name such as `label` marks a column as the labels."""
        if given := as_list(self.settings.label_column):
            return any(matching_column(name, self.table.columns) for name in given)
        return bool(self.table.label_columns)

    @cached_property
    def free_columns(self) -> dict[str, list[str]]:
        """The images' filled cells in each column that has some, and no other job."""
        group = matching_column(self.settings.group_column or "", self.table.columns)
        taken = (self.part.file_column, self.part.split_column, group)
        values = {
            column: [cell for row, _ in self.rows if (cell := self.table.value(row, column))]
            for column in self.table.columns
            if column not in taken
        }
        return {column: cells for column, cells in values.items() if cells}

    @cached_property
    def nested_columns(self) -> list[str]:
        return [column for column, cells in self.free_columns.items() if any(map(is_nested, set(cells)))]

    @cached_property
    def odd_split_column(self) -> str | None:
        """A column that seems to give splits, in values that do not say which split is meant."""
        named = (c for c in self.free_columns if _is_named_for_splits(self.table, c))
        found = (column for column in named if 1 < len(set(self.free_columns[column])) <= 3)
        return None if self.part.split_column else next(found, None)

    @cached_property
    def plain_columns(self) -> list[str]:
        """The free columns, except sizes, boxes, senders and the like."""
        barred = {*self.nested_columns, *self._box_columns(), self.odd_split_column}
        return [c for c in self.free_columns if not (c in barred or is_bookkeeping(c) or names_senders(c))]

    @cached_property
    def likely_labels(self) -> list[Labels]:
        """Row numbers and constants are no labels."""
        if self.has_label_column:
            if not (given := as_list(self.settings.label_column)):
                return list(self.table.label_columns)
            columns = [
                named_column("data.label_column", n, self.table.columns, self.table.name) for n in given
            ]
            return [columns if len(columns) > 1 else columns[0]]
        free = {column: self.free_columns[column] for column in self.plain_columns}
        flags = [column for column, cells in free.items() if is_flag_column(cells) and not column.isdigit()]
        flags = flags if len(flags) > 1 else []
        varied = [
            column
            for column, cells in free.items()
            if column not in flags and (1 < len(set(cells)) < len(cells) or sounds_like_labels(column))
        ]
        return [flags, *varied] if flags else [*varied]

    @property
    def possible_labels(self) -> list[Labels]:
        """In a small table, or in one for each class, the labels need not repeat or vary."""
        return self.likely_labels or list(self.plain_columns)

    def _box_columns(self) -> list[str]:
        """Coordinates, or the last four columns without a header, if they hold numbers beyond 0 and 1."""
        last = self.table.columns[-4:]
        unnamed = len(last) == 4 and all(column.isdigit() and column in self.free_columns for column in last)
        columns = last if unnamed else list(filter(is_coordinate, self.free_columns))
        cells = {cell for column in columns for cell in self.free_columns[column]}
        is_box = len(columns) > 1 and None not in map(as_number, cells) and not is_flag_column(cells)
        return columns if is_box else []


def listing_of(
    table: Table, named_split: Split | None, inventory: Inventory, settings: DataSettings
) -> Listing:
    if settings.file_column and matching_column(settings.file_column, table.columns):
        file_column = named_column("data.file_column", settings.file_column, table.columns, table.name)
    else:
        file_column = only_column("file_column", table.file_columns, FILE_NAMES, table.name)
    labels = {matching_column(name, table.columns) for name in as_list(settings.label_column)}
    others = (column for column in table.columns if column != file_column and column not in labels)
    part = Part(
        table=table.name,
        file_column=file_column,
        split=named_split or inventory.root.split_along(table.name.split("/")[:-1]),
        split_column=next((column for column in others if _gives_splits(table, column)), None),
    )
    rows = list(named_files(table, part, inventory))
    if not part.split and any(inventory.root.split_along(file.parts[:-1]) for _, file in rows):
        part = part.changed(split="folders")
    return Listing(table, part, settings, rows, named_split)


def _is_named_for_splits(table: Table, column: str) -> bool:
    """By its own name or, where it is the one column of a list without a header, by the list's."""
    if column.isdigit() and len(table.columns) == 2:
        return not _SPLIT_WORDS.isdisjoint(words(table.base_name)) and not split_named(table.base_name)
    return not _SPLIT_WORDS.isdisjoint(words(column)[-1:])


def _gives_splits(table: Table, column: str) -> bool:
    if plain(column) in ("isvalid", "isval", "istest", "istrain", "istraining"):
        return True
    cells = table.values(column)
    if _is_named_for_splits(table, column):
        return bool(column_splits(column, cells))
    values = set(cells)
    named = splits_named(values)
    # Under any name, or none, if it holds different splits and nothing else.
    return bool(named) and (
        plain(column) in SPLIT_NAMES
        or (plain(column) not in LABEL_NAMES and named.keys() == values and len(set(named.values())) > 1)
    )
