"""Proposes a layout, where the user gave none, from the folders and the tables that name the images."""

import re
from collections import Counter
from dataclasses import dataclass

from halftone.config.data import DataSettings
from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.ingest.readers.columns import could_be_any, plain
from halftone.ingest.readers.csv_table import Table
from halftone.ingest.readers.described import first_number, listed_names, read_layout
from halftone.ingest.readers.file_index import Likeness
from halftone.ingest.readers.folders import check_folders, propose_folders
from halftone.ingest.readers.inventory import Inventory
from halftone.ingest.readers.readings import Unclear
from halftone.ingest.readers.split_names import splits_among
from halftone.ingest.readers.table_parts import (
    Labels,
    has_label_column,
    label_choices,
    named_files,
    table_part,
)
from halftone.ingest.samples import some_of, tidy_label, without_extension

# Kaggle's sample_submission.csv names the test images, with made-up labels.
TABLE_NAME = re.compile(r"(?!.*submission).*(\.[ct]sv|\.jsonl)|(labels?|train|val|valid|test)\.txt")
_NAMES_FILE = re.compile(r"(?i)(.*/)?(classes|labels?|(class|label)[-_]?(names|list))\.(txt|names)")
# A column that follows the folders this closely, but not fully, contradicts them.
_CONTRADICTS_FROM = 0.7


@dataclass
class _Listing:
    table: Table
    part: Part
    # For each row that names a file, the row's number and the label that the folders give the file.
    folder_labels: list[tuple[int, str | None]]

    def pairs(self, column: str) -> list[tuple[str, str]]:
        rows, value = self.table.rows, self.table.value
        found = ((tidy_label(value(rows[number], column)), label) for number, label in self.folder_labels)
        return [(cell, label) for cell, label in found if cell and label]


def propose(inventory: Inventory, settings: DataSettings, notes: list[str]) -> list[Part]:
    tables = _tables(inventory, settings)
    keys = [key for key in ("labels_file", "file_column", "label_column") if getattr(settings, key)]
    keys += ["labels_from"] if settings.labels_from == "table" else []
    wants_table = bool(keys) and settings.labels_from != "folders"
    if not tables and (wants_table or settings.group_column):
        key = keys[0] if wants_table else "group_column"
        raise HalftoneError(f"data.{key} is set, but no CSV file in the dataset names any of its images")

    folders = propose_folders(inventory.root)
    labels = {sample.name: sample.label for sample in read_layout(folders, inventory).samples}
    labels = labels if len(set(labels.values())) > 1 else {}
    own_splits = splits_among(table.name.rpartition("/")[2] for table in tables)
    listings = []
    for table in tables:
        part = table_part(table, own_splits.get(table.name.rpartition("/")[2]), inventory, settings)
        listings.append(
            _Listing(table, part, [(n, labels.get(f.name)) for n, f in named_files(table, part, inventory)])
        )
    # Tables about images in class folders, and those about other images.
    beside = [
        one
        for one in listings
        if 2 * sum(bool(label) for _, label in one.folder_labels) > len(one.folder_labels)
    ]
    apart = [one for one in listings if not any(one is other for other in beside)]

    if not labels or _tables_give_labels(beside, folders, len(labels), wants_table, settings):
        if not listings:
            return folders
        if labels and not wants_table:
            notes.append("The folders are not the classes; data.labels_from=folders would make them so.")
        return _labelled(listings, [], set(), inventory, settings, notes)
    check_folders(folders, inventory.root)
    parts = _with_lists(folders, beside, len(labels), notes)
    return parts + _labelled(apart, parts, set(labels.values()), inventory, settings, notes)


def _tables(inventory: Inventory, settings: DataSettings) -> list[Table]:
    given = [settings.label_column] if isinstance(settings.label_column, str) else settings.label_column or []
    names = [*given, *filter(None, (settings.file_column, settings.group_column))]
    if settings.labels_file:
        return [
            t
            for file in inventory.find(settings.labels_file, "data.labels_file")
            if (t := inventory.table(file, names))
        ]
    if settings.labels_from == "folders" and not settings.group_column:
        return []
    tables, stems = [], {without_extension(image.parts[-1]) for image in inventory.images}
    for file in inventory.others.values():
        if TABLE_NAME.fullmatch(file.base_name):
            tables.append(inventory.table(file, names))
        # Other text may be anything, such as one image's boxes. It counts if most lines name an image.
        elif file.base_name.endswith((".txt", ".json")) and without_extension(file.parts[-1]) not in stems:
            try:
                table = inventory.table(file, names)
            except HalftoneError:
                continue
            if table and "submission" not in file.base_name:
                matches = map(inventory.index.match, set(table.values(table.file_columns[0])))
                named = sum(match.strength[1] > Likeness.NUMBER for match in matches if match)
                tables.append(table if named > max(2, len(table.rows) / 2) else None)
    return list(filter(None, tables))


def _tables_give_labels(
    beside: list[_Listing], folders: list[Part], images: int, wants_table: bool, settings: DataSettings
) -> bool:
    """Folders beside a table may be classes, or only batches such as `part1` and `part2`."""
    if settings.labels_from == "folders" or not beside:
        return False
    if wants_table:
        return True
    covers_most = 2 * sum(len(one.folder_labels) for one in beside) >= images
    named = [one for one in beside if has_label_column(one.table, settings)]
    rivals: dict[str, list[Part]] = {}
    for one in named or beside * covers_most:
        choices = [c for c in label_choices(one.table, one.part, settings) if isinstance(c, str)]
        differing = {column: _differing(one.pairs(column)) for column in choices}
        if not named and (0 in differing.values() or len({label for _, label in one.folder_labels}) < 2):
            continue
        for column, count in differing.items():
            pairs, reading = (
                one.pairs(column),
                [*(o.part.changed(label_column=column) for o in beside if column in o.table.columns)],
            )
            if count:
                raise Unclear(
                    f"column {column!r} of {one.table.name} and the folders disagree "
                    f"on {count:,} of {len(pairs):,} images",
                    {"If the folders are right": folders, "If the table is right": reading},
                )
            if not named and 1 < len({cell for cell, _ in pairs}) <= len(pairs) / 2:
                rivals[f"{column!r} of {one.table.name}"] = reading
    if rivals:
        classes = some_of(sorted({label for one in beside for _, label in one.folder_labels if label}))
        raise Unclear(
            f"the labels could be the folders ({classes}) or the column {some_of(list(rivals))}. Set "
            f"data.labels_from=folders, or data.label_column to the column's name",
            {
                "If the folders are the classes": folders,
                **{f"If {name} holds them": parts for name, parts in rivals.items()},
            },
        )
    return bool(named) and covers_most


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


def _with_lists(folders: list[Part], beside: list[_Listing], images: int, notes: list[str]) -> list[Part]:
    """The folders give the labels. Tables may add groups, and splits where the folders have none."""
    if any(one.part.group_column for one in beside):
        lists = beside
    elif any(part.split for part in folders):
        lists = []
    else:
        lists = [one for one in beside if one.part.split_column or one.part.split not in (None, "folders")]
    if unused := [one.table.name for one in beside if not any(one is other for other in lists)]:
        notes.append(f"Labels come from the folders; data.labels_from=table reads {some_of(unused)}.")
    parts = [
        one.part.changed(images=part.images, split=part.split or one.part.split)
        for one in lists
        for part in folders
    ]
    return parts or folders


def _labelled(
    listings: list[_Listing],
    others: list[Part],
    classes: set[str],
    inventory: Inventory,
    settings: DataSettings,
    notes: list[str],
) -> list[Part]:
    """Parts whose labels are in their tables. The folders label the `others`, with `classes`."""
    if not listings:
        return []
    listings = sorted(
        listings,
        key=lambda one: (
            not has_label_column(one.table, settings),
            one.part.split != "train",
            -len(one.table.rows),
        ),
    )
    first = listings[0]
    choices = label_choices(first.table, first.part, settings)
    if classes:
        known: list[Labels] = [
            c
            for c in choices
            if isinstance(c, str) and not classes.isdisjoint(map(tidy_label, first.table.values(c)))
        ]
        choices = known or (choices if has_label_column(first.table, settings) else [])
        if not choices:
            return []

    def parts_for(labels: Labels, notes: list[str]) -> list[Part]:
        parts = []
        for one in listings:
            if own := _same_labels(one, labels, settings):
                parts.append(one.part.changed(label_column=own, label_separator=settings.label_separator))
            else:
                notes.append(f"{one.table.name} has no column {labels!r} and was left out.")
        return _with_class_names(parts, inventory)

    if len(choices) != 1:
        columns = [name for choice in choices for name in ([choice] if isinstance(choice, str) else choice)]
        readings = {
            f"If the labels are in {choice!r}": [
                *others,
                *parts_for(choice, []),
            ]
            for choice in choices
        }
        raise Unclear(could_be_any("label_column", columns, first.table.name), readings)
    return parts_for(choices[0], notes)


def _same_labels(one: _Listing, labels: Labels, settings: DataSettings) -> Labels | None:
    columns = {plain(column): column for column in one.table.columns} | {
        column: column for column in one.table.columns
    }
    if isinstance(labels, list):
        found = [columns.get(name) or columns.get(plain(name)) for name in labels]
        return list(filter(None, found)) if all(found) else None
    if labels not in one.table.columns and has_label_column(one.table, settings):
        choices = label_choices(one.table, one.part, settings)
        if len(choices) == 1:
            return choices[0]
    return columns.get(labels) or columns.get(plain(labels))


def _with_class_names(parts: list[Part], inventory: Inventory) -> list[Part]:
    """Labels that are numbers take their names from a file such as classes.txt, if exactly one fits."""
    files = [
        file
        for name, file in inventory.others.items()
        if _NAMES_FILE.fullmatch(name) and all(name != p.table for p in parts)
    ]
    if not files or not parts:
        return parts
    labels = {label for sample in read_layout(parts, inventory).samples for label in sample.labels}
    fitting = [
        f.name for f in files if first_number(labels, len(listed_names(inventory.text(f)))) is not None
    ]
    return [part.changed(class_names=fitting[0]) for part in parts] if labels and len(fitting) == 1 else parts
