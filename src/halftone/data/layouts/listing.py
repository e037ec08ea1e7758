"""What a table holds: its file, label and split columns, and whether it or the folders give the labels."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from halftone.config.layout import Part
from halftone.data.layouts.inventory import AmbiguousLayout, Inventory, is_material
from halftone.data.packed import Split
from halftone.data.readers.names import column_splits, is_named_for_labels, split_named, splits_named
from halftone.data.readers.samples import some_of, tidy_label
from halftone.data.tables import columns as headers
from halftone.data.tables.cells import as_number, is_flag_column, is_nested, label_reader
from halftone.data.tables.columns import as_list, plain, words
from halftone.data.tables.table import Table

# One column, or a column of 0 and 1 for each class.
Labels = str | list[str]

_SPLIT_WORDS = {"split", "splits", "partition", "partitions"}
# A column that follows the folders this closely, but not fully, contradicts them.
_CONTRADICTS_FROM = 0.7
_BATCH = re.compile(
    r"(base|batch|part|shard|chunk|folder|disk|vol|volume|upload|delivery|export|images|site|session|patient)"
    r"(\d+|[a-z])"
)
_COORDINATE = re.compile(r"(bbox|box|roi)?([xy](min|max|\d)?|[wh]|left|top|right|bottom)")
_PLACES = {"folder", "foldername", "dir", "directory", "name"}


class Listing:
    """A table with its file and split columns settled, and the candidates for its labels."""

    def __init__(self, table: Table, named_split: Split | None, inventory: Inventory) -> None:
        """`named_split` is the split that the table's own name stands for."""
        self.table, self.name, self.named_split = table, table.name, named_split
        self.untagged = inventory.untagged
        self._given_labels = as_list(inventory.settings.label_column)
        self.group_column = table.find(inventory.settings.group_column)
        file_column = table.find(inventory.settings.file_column) or table.file_column()
        labels = set(map(table.find, self._given_labels)) - {None}
        # Whether the user, the format or a name such as `label` marks a column as the labels.
        self.has_label_column = bool(labels if self._given_labels else table.label_columns)
        others = (column for column in table.columns if column != file_column and column not in labels)
        split_column = next(filter(self._gives_splits, others), None)
        split = named_split or inventory.split_of(table.name)
        self.rows = list(inventory.named_files(table, file_column, split))
        self.files = {file.name for _, file in self.rows}
        self.gives_splits = bool(named_split or split_column)
        self.part = Part(table=table.name, file_column=file_column, split=split, split_column=split_column)
        if not split and any(map(inventory.split_of, self.files)):
            self.part = self.part.changed(split="folders")

    def overlaps(self, other: "Listing") -> bool:
        return 2 * len(self.files & other.files) > min(len(self.files), len(other.files))

    @cached_property
    def free_columns(self) -> dict[str, list[str]]:
        """The images' filled cells in each column that has some, and no other job."""
        taken = (self.part.file_column, self.part.split_column, self.group_column)
        return {
            column: cells
            for column in self.table.columns
            if column not in taken
            if (cells := [cell for row, _ in self.rows if (cell := self.table.value(row, column))])
        }

    @cached_property
    def nested_columns(self) -> list[str]:
        return [column for column, cells in self.free_columns.items() if any(map(is_nested, set(cells)))]

    @cached_property
    def odd_split_column(self) -> str | None:
        """A column that seems to give splits, in values that do not say which split is meant."""
        named = filter(self._is_named_for_splits, self.free_columns)
        found = (column for column in named if 1 < len(set(self.free_columns[column])) <= 3)
        return None if self.part.split_column else next(found, None)

    @cached_property
    def plain_columns(self) -> dict[str, list[str]]:
        """The free columns, except sizes, boxes, senders and the like."""
        barred = {*self.nested_columns, *self._box_columns(), self.odd_split_column}
        return {
            column: cells
            for column, cells in self.free_columns.items()
            if not (column in barred or headers.is_bookkeeping(column) or headers.names_senders(column))
        }

    @cached_property
    def likely_labels(self) -> list[Labels]:
        """Row numbers and constants are no labels."""
        if self.has_label_column:
            given = [self.table.require("data.label_column", name) for name in self._given_labels]
            return [given] if len(given) > 1 else [*(given or self.table.label_columns)]
        flags = [c for c, cells in self.plain_columns.items() if is_flag_column(cells) and not c.isdigit()]
        flags = flags if len(flags) > 1 else []
        varied = [
            name
            for name, cells in self.plain_columns.items()
            if name not in flags and (1 < len(set(cells)) < len(cells) or headers.sounds_like_labels(name))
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
        columns = last if unnamed else [c for c in self.free_columns if _COORDINATE.fullmatch(plain(c))]
        cells = {cell for column in columns for cell in self.free_columns[column]}
        is_box = len(columns) > 1 and None not in map(as_number, cells) and not is_flag_column(cells)
        return columns if is_box else []

    def _is_named_for_splits(self, column: str) -> bool:
        """By its own name or, where it is the one column of a list without a header, by the list's."""
        if column.isdigit() and len(self.table.columns) == 2:
            return not _SPLIT_WORDS.isdisjoint(words(name := self.table.base_name)) and not split_named(name)
        return not _SPLIT_WORDS.isdisjoint(words(column)[-1:])

    def _gives_splits(self, column: str) -> bool:
        if plain(column) in ("isvalid", "isval", "istest", "istrain", "istraining"):
            return True
        cells = self.table.values(column)
        if self._is_named_for_splits(column):
            return bool(column_splits(column, cells))
        named = splits_named(set(cells))
        if plain(column) in headers.SPLIT_NAMES:
            return bool(named)
        # Under any other name, or none, it must hold different splits and nothing else.
        only_splits = named.keys() == set(cells) and len(set(named.values())) > 1
        return only_splits and plain(column) not in headers.LABEL_NAMES


@dataclass
class _Column:
    """One column over all the tables that have it: each batch may have a table of its own."""

    name: Labels
    parts: list[Part] = field(default_factory=list)
    # Each image's cell, and its folder.
    pairs: list[tuple[str, str]] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.name!r} of {some_of((str(part.table) for part in self.parts), 2)}"

    @property
    def sounds_like_labels(self) -> bool:
        return isinstance(self.name, list) or headers.sounds_like_labels(self.name)

    @property
    def may_be_labels(self) -> bool:
        values = len({cell for cell, _ in self.pairs})
        return values > 1 and (self.sounds_like_labels or values <= len(self.pairs) / 2)

    @property
    def names_groups(self) -> bool:
        return isinstance(self.name, str) and headers.may_name_groups(self.name)


def tables_give_labels(beside: list[Listing], folders: list[Part], labels: Mapping[str, str]) -> bool:
    """Whether folders beside a table are only batches, sites or patients. Stops where either may be meant.

    `labels` are those that the folders would give, by file.
    """
    named = [listing for listing in beside if listing.has_label_column]
    columns = [(column, _differing(column.pairs)) for column in _columns(named or beside, labels)]
    agreeing = [column for column, count in columns if count == 0]
    competing = [column for column, count in columns if count != 0 and column.may_be_labels]
    classes = sorted(set(labels.values()))
    # `species` that follows the folders shows them to be the classes. `patient_id` shows the opposite.
    in_doubt = any(re.search(r"\d", name) for name in classes) or any(c.sounds_like_labels for c in competing)
    for column in () if named else agreeing:
        is_place = column.names_groups or plain(str(column.name)) in _PLACES
        if column.sounds_like_labels or not (is_place or in_doubt):
            return False
    for column, count in columns:
        if count:
            raise AmbiguousLayout(
                f"column {column} and the folders disagree on {count:,} of {len(column.pairs):,} images",
                {"If the folders are right": folders, "If the table is right": column.parts},
            )
    if named:
        covers_most = 2 * len(set().union(*(listing.files for listing in named))) >= len(labels)
        return covers_most or not agreeing
    if not competing:
        _check_folders_are_classes(beside, folders, labels)
        return False
    # Folders such as `batch1`, each with a table of its own or with one that is named for labels.
    tables = [str(part.table) for part in competing[0].parts]
    one_each = len({table.rpartition("/")[0] for table in tables}) == len(classes)
    are_batches = all(_BATCH.fullmatch(plain(name)) for name in classes) and not competing[0].names_groups
    if len(competing) == 1 and are_batches and (one_each or all(map(is_named_for_labels, tables))):
        return True
    raise AmbiguousLayout(
        f"the labels could be the folders ({some_of(classes)}) or the column {some_of(map(str, competing))}. "
        f"Set data.labels_from=folders, or data.label_column to the column's name",
        {"If the folders are the classes": folders, **{f"If {c} holds them": c.parts for c in competing}},
    )


def _columns(listings: list[Listing], labels: Mapping[str, str]) -> list[_Column]:
    columns: dict[tuple[str, ...], _Column] = {}
    for listing in listings:
        choices = list(listing.likely_labels)
        if not listing.has_label_column:  # a column that is constant in one batch may vary between batches
            known = {name for choice in choices for name in as_list(choice)}
            constant = (name for name, cells in listing.plain_columns.items() if len(set(cells)) == 1)
            choices += (name for name in constant if name not in known)
        for choice in choices:
            column = columns.setdefault(tuple(map(plain, as_list(choice))), _Column(choice))
            column.parts.append(listing.part.changed(label_column=choice))
            flagged = label_reader(listing.table, as_list(choice), None, "negative")
            for row, file in listing.rows:
                cell = listing.table.value(row, choice) if isinstance(choice, str) else ";".join(flagged(row))
                if (cell := tidy_label(cell)) and cell not in listing.untagged and file.name in labels:
                    column.pairs.append((cell, labels[file.name]))
    return list(columns.values())


def _differing(pairs: list[tuple[str, str]]) -> int | None:
    """How many rows contradict their folder. None where the column is about something else."""
    cells, folders = ({pair[side].lower() for pair in pairs} for side in (0, 1))
    if 2 * len(cells & folders) > len(folders) or (cells and cells <= folders):
        return sum(cell.lower() != folder.lower() for cell, folder in pairs)
    # Under other names, each folder's commonest value is its own.
    commonest = {folder: (cell, count) for (cell, folder), count in reversed(Counter(pairs).most_common())}
    agreeing = sum(count for _, count in commonest.values())
    one_each = 1 < len(folders) == len(cells) == len({cell for cell, _ in commonest.values()})
    return len(pairs) - agreeing if one_each and agreeing >= _CONTRADICTS_FROM * len(pairs) else None


def _check_folders_are_classes(beside: list[Listing], folders: list[Part], labels: Mapping[str, str]) -> None:
    """No column holds labels. A table may still show that the folders are people, or be a class's list."""
    reading = {"If the folders are the classes": folders}
    for listing in beside:
        for column in filter(headers.names_senders, listing.free_columns):
            rows = ((row, file.name) for row, file in listing.rows if file.name in labels)
            pairs = [(listing.table.value(row, column), labels[name]) for row, name in rows]
            if _differing(pairs) == 0:
                raise AmbiguousLayout(
                    f"the folders follow column {column!r} of {listing.name}, which is hardly the "
                    f"label, and no other column holds labels. Add them, or set data.labels_from=folders",
                    reading,
                )
        is_bare = not listing.free_columns and not listing.gives_splits and not listing.part.split
        if is_bare and is_named_for_labels(listing.name):
            raise AmbiguousLayout(f"{listing.name} names images, but has no label column", reading)
        spans_folders = len({labels.get(name) for name in listing.files}) > 1
        sizes = (len(listing.files), len(labels) - len(listing.files))
        if is_bare and spans_folders and all(is_material(size, len(labels)) for size in sizes):
            raise AmbiguousLayout(
                f"{listing.name} lists {len(listing.files):,} of the images, and may stand for a "
                f"class. If so, give the labels in a column. If not, name it in data.exclude, or set "
                f"data.labels_from=folders",
                reading,
            )
