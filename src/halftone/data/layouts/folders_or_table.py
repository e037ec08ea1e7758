"""Whether folders beside a table are the classes, or only batches, sites or patients."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from halftone.config.layout import Part
from halftone.data.layouts.annotations import label_reader
from halftone.data.layouts.inventory import AmbiguousLayout, is_material
from halftone.data.layouts.listing import Labels, Listing
from halftone.data.layouts.unread import is_named_for_labels
from halftone.data.readers.samples import some_of, tidy_label
from halftone.data.tables.columns import as_list, may_name_groups, names_senders, plain, sounds_like_labels

# A column that follows the folders this closely, but not fully, contradicts them.
_CONTRADICTS_FROM = 0.7
_BATCH = re.compile(
    r"(base|batch|part|shard|chunk|folder|disk|vol|volume|upload|delivery|export|images|site|session|patient)"
    r"(\d+|[a-z])"
)
_PLACES = {"folder", "foldername", "dir", "directory", "name"}


@dataclass
class _Column:
    """One column over all the tables that have it: each batch may have a table of its own."""

    name: Labels
    listings: list[Listing] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    # Each image's cell, and its folder.
    pairs: list[tuple[str, str]] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.name!r} of {some_of([listing.table.name for listing in self.listings], 2)}"

    @property
    def sounds_like_labels(self) -> bool:
        return isinstance(self.name, list) or sounds_like_labels(self.name)

    @property
    def may_be_labels(self) -> bool:
        values = len({cell for cell, _ in self.pairs})
        return values > 1 and (self.sounds_like_labels or values <= len(self.pairs) / 2)


def tables_give_labels(beside: list[Listing], folders: list[Part], labels: Mapping[str, str]) -> bool:
    """`labels` are those that the folders give, by file. Stops where either could be meant."""
    named = [listing for listing in beside if listing.has_label_column]
    columns = _columns(named or beside, labels)
    differing = [_differing(column.pairs) for column in columns]
    agreeing = [column for column, count in zip(columns, differing, strict=True) if count == 0]
    competing = [c for c, count in zip(columns, differing, strict=True) if count != 0 and c.may_be_labels]
    classes = sorted(set(labels.values()))
    if not named and any(_confirms(column, competing, classes) for column in agreeing):
        return False
    for column, count in zip(columns, differing, strict=True):
        if count:
            raise AmbiguousLayout(
                f"column {column} and the folders disagree on {count:,} of {len(column.pairs):,} images",
                {"If the folders are right": folders, "If the table is right": column.parts},
            )
    if named:
        covers_most = 2 * len(set().union(*(listing.files for listing in named))) >= len(labels)
        return covers_most or not agreeing
    if len(competing) == 1 and _label_batches(competing[0], classes):
        return True
    if competing:
        raise AmbiguousLayout(
            f"the labels could be the folders ({some_of(classes)}) or the column "
            f"{some_of(list(map(str, competing)))}. Set data.labels_from=folders, or data.label_column to "
            f"the column's name",
            {"If the folders are the classes": folders, **{f"If {c} holds them": c.parts for c in competing}},
        )
    _check_folders_are_classes(beside, folders, labels)
    return False


def _columns(listings: list[Listing], labels: Mapping[str, str]) -> list[_Column]:
    """A column that is constant in one batch's table may still vary between the batches."""
    columns: dict[tuple[str, ...], _Column] = {}
    for listing in listings:
        choices = (
            listing.likely_labels if listing.has_label_column else listing.likely_labels + _constants(listing)
        )
        for choice in choices:
            column = columns.setdefault(tuple(map(plain, as_list(choice))), _Column(choice))
            column.listings.append(listing)
            column.parts.append(listing.part.changed(label_column=choice))
            flagged = label_reader(listing.table, as_list(choice), None, "negative")
            for row, file in listing.rows:
                cell = listing.table.value(row, choice) if isinstance(choice, str) else ";".join(flagged(row))
                if (cell := tidy_label(cell)) and cell not in listing.untagged and file.name in labels:
                    column.pairs.append((cell, labels[file.name]))
    return list(columns.values())


def _constants(listing: Listing) -> list[Labels]:
    known = {name for choice in listing.likely_labels for name in as_list(choice)}
    return [c for c in listing.plain_columns if c not in known and len(set(listing.free_columns[c])) == 1]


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


def _confirms(column: _Column, competing: list[_Column], classes: list[str]) -> bool:
    """`species` that follows the folders shows them to be the classes. `patient_id` shows the opposite."""
    if column.sounds_like_labels:
        return True
    is_place = may_name_groups(str(column.name)) or plain(str(column.name)) in _PLACES
    are_numbered = any(re.search(r"\d", name) for name in classes)
    return not (is_place or are_numbered or any(other.sounds_like_labels for other in competing))


def _label_batches(column: _Column, classes: list[str]) -> bool:
    """Folders such as `batch1`, each with a table of its own or with one that is named for labels."""
    homes = {listing.table.name.rpartition("/")[0] for listing in column.listings}
    are_for_labels = len(homes) == len(classes) or all(
        is_named_for_labels(p.table or "") for p in column.parts
    )
    is_group = isinstance(column.name, str) and may_name_groups(column.name)
    return are_for_labels and not is_group and all(_BATCH.fullmatch(plain(name)) for name in classes)


def _check_folders_are_classes(beside: list[Listing], folders: list[Part], labels: Mapping[str, str]) -> None:
    """No column holds labels. A table may still show that the folders are people, or be a class's list."""
    reading = {"If the folders are the classes": folders}
    for listing in beside:
        for column in filter(names_senders, listing.free_columns):
            pairs = [
                (listing.table.value(row, column), labels[f.name])
                for row, f in listing.rows
                if f.name in labels
            ]
            if _differing(pairs) == 0:
                raise AmbiguousLayout(
                    f"the folders follow column {column!r} of {listing.table.name}, which is hardly the "
                    f"label, and no other column holds labels. Add them, or set data.labels_from=folders",
                    reading,
                )
        is_bare = not listing.free_columns and not listing.gives_splits and not listing.part.split
        if is_bare and is_named_for_labels(listing.table.name):
            raise AmbiguousLayout(f"{listing.table.name} names images, but has no label column", reading)
        spans_folders = len({labels.get(name) for name in listing.files}) > 1
        sizes = (len(listing.files), len(labels) - len(listing.files))
        if is_bare and spans_folders and all(is_material(size, len(labels)) for size in sizes):
            raise AmbiguousLayout(
                f"{listing.table.name} lists {len(listing.files):,} of the images, and may stand for a "
                f"class. If so, give the labels in a column. If not, name it in data.exclude, or set "
                f"data.labels_from=folders",
                reading,
            )
