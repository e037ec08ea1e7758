"""Proposes a layout, where the user gave none, from the folders and the tables that name the images."""

import re

from halftone.config.layout import Join, Part
from halftone.core.errors import HalftoneError
from halftone.core.params import unknown_choice
from halftone.data.layouts.folders import check_folders, propose_folders
from halftone.data.layouts.inventory import AmbiguousLayout, Inventory
from halftone.data.layouts.listing import Labels, Listing, tables_give_labels
from halftone.data.layouts.read import numbered_names, read_layout
from halftone.data.layouts.unread import check_unread
from halftone.data.readers.names import split_named, splits_among
from halftone.data.readers.samples import some_of, tidy_label
from halftone.data.tables.catalog import is_surely_table
from halftone.data.tables.columns import as_list, could_be_any, matching_column, plain

# The settings that only detection uses.
DETECTION_KEYS = ("labels_file", "file_column", "label_column")
_JOIN_KEYS = {"table", "file_column", "split_column"}
_NAMES_FILE = re.compile(r"(?i)(.*/)?(classes|labels?|(class|label)[-_]?(names|list))\.(txt|names)")


class Proposal:
    def __init__(self, inventory: Inventory, notes: list[str]) -> None:
        self.inventory, self.settings, self.notes = inventory, inventory.settings, notes
        catalog, settings = inventory.catalog, inventory.settings
        tables, needs_tables = catalog.tables, settings.labels_from != "folders" or settings.group_column
        if settings.labels_file:
            tables = catalog.named(settings.labels_file, "data.labels_file")
        elif needs_tables:
            for name, failure in catalog.failures.items():
                if is_surely_table(catalog.files[name]):
                    raise failure
        if settings.file_column and tables and not any(table.find(settings.file_column) for table in tables):
            tables[0].require("data.file_column", settings.file_column)
        names = {}
        for table in (*tables, *catalog.tables):
            # A sheet called `Test` names its split whatever its workbook is called.
            sheet = table.name[len(catalog.file_of(table.name)) + 1 :]
            names[table] = sheet if splits_among([sheet]) else table.base_name
        # Of all tables, since any may give splits, and of those that may give the labels.
        self.all_listings, splits = list[Listing](), splits_among(names.values())
        for table, name in names.items():
            try:
                self.all_listings.append(Listing(table, splits.get(name), inventory))
            except HalftoneError:
                if needs_tables and table in tables:
                    raise
        self.listings = [listing for listing in self.all_listings if listing.table in tables]

    def parts(self) -> list[Part]:
        inventory, settings, listings = self.inventory, self.settings, self.listings
        keys = [key for key in DETECTION_KEYS if getattr(settings, key)]
        keys += ["labels_from"] if settings.labels_from == "table" else []
        wants_folders = settings.labels_from == "folders"
        wants_table, has_settings = bool(keys) and not wants_folders, bool(keys) or wants_folders
        if wants_table and not listings:
            raise HalftoneError(f"data.{keys[0]} is set, but no CSV or other table names any of the images")
        nested = next((listing for listing in listings if listing.nested_columns), None)
        if nested and not has_settings and not any(listing.has_label_column for listing in listings):
            raise AmbiguousLayout(
                f"the labels may be nested in column {nested.nested_columns[0]!r} of {nested.name}, in a "
                f"form that is not read. Export them as CSV. If they are elsewhere, set data.label_column or "
                f"data.labels_from=folders"
            )
        parts = folders = propose_folders(inventory.tagged)
        labels = {sample.name: sample.label for sample in read_layout(folders, inventory).samples}
        labels = labels if len(set(labels.values())) > 1 else {}
        # The tables about images in class folders.
        beside = [found for found in listings if 2 * len(found.files & labels.keys()) > len(found.files)]
        from_folders = bool(labels) and (
            wants_folders or not beside or not (wants_table or tables_give_labels(beside, folders, labels))
        )
        if from_folders:
            parts = self._with_lists(folders, beside)
            if not wants_folders:
                apart = [listing for listing in listings if listing not in beside]
                parts += self._from_tables(apart, parts, set(labels.values()))
        elif listings:
            if labels and not wants_table:
                self.notes.append(
                    "The folders are not the classes; data.labels_from=folders would make them so."
                )
            try:
                parts = self._from_tables(listings, [], set())
            except AmbiguousLayout as error:
                if not has_settings and not error.candidates:
                    check_unread(inventory, set(), [])
                    error.cause += ". If the images have no labels yet, set data.labels_from=none"
                raise
        if not has_settings:
            check_unread(inventory, set(labels.values()) if from_folders or not listings else None, parts)
        if from_folders:
            check_folders(folders, inventory.tagged)
        if not any(part.split or part.split_column or part.join for part in parts):
            self._check_no_splits_are_missed(parts)
        return parts

    def _check_no_splits_are_missed(self, parts: list[Part]) -> None:
        for listing in self.all_listings:
            if (column := listing.odd_split_column) and all(part.label_column != column for part in parts):
                raise AmbiguousLayout(
                    f"column {column!r} of {listing.name} seems to give splits, but its values "
                    f"({some_of(sorted(set(listing.free_columns[column])))}) do not say which. "
                    f"Write train, val or test",
                    {"If Halftone should cut the splits": parts},
                )

    def _with_lists(self, folders: list[Part], beside: list[Listing]) -> list[Part]:
        """The folders give the labels. Tables may add splits where the folders have none, or else groups."""
        splitting = [x for x in beside if x.part.split_column or x.part.split not in (None, "folders")]
        grouping = [listing for listing in beside if listing.group_column]
        lists = splitting if splitting and not any(part.split for part in folders) else grouping
        unused = [listing.name for listing in beside if listing not in lists + grouping]
        if unused and self.settings.labels_from != "folders":
            self.notes.append(
                f"Labels come from the folders; data.labels_from=table reads {some_of(unused)}."
            )
        return [
            listing.part.changed(images=part.images, split=part.split or listing.part.split)
            for listing in lists
            for part in folders
        ] or list(folders)

    def _from_tables(self, listings: list[Listing], others: list[Part], classes: set[str]) -> list[Part]:
        """Parts whose labels are in their tables. The folders label the `others`, with `classes`."""
        if not listings:
            return []
        listings = sorted(listings, key=_best_first)
        first = listings[0]
        for name in as_list(self.settings.label_column):
            first.table.require("data.label_column", name)
        if len(choices := _label_choices(listings, classes)) == 1:
            return self._labelled_by(choices[0], listings, self.notes)
        if classes and not choices:
            return []
        if not choices and first.free_columns:
            raise AmbiguousLayout(
                f"{first.name} has no label column, only {some_of(map(repr, first.free_columns))}. "
                f"If that holds the labels, name it in data.label_column"
            )
        elsewhere = [choice for choice in choices if choice not in first.likely_labels]
        tables = [x.name for x in listings if x is first or any(c in x.likely_labels for c in elsewhere)]
        raise AmbiguousLayout(
            could_be_any("label_column", [name for c in choices for name in as_list(c)], some_of(tables)),
            {f"If the labels are in {c!r}": [*others, *self._labelled_by(c, listings, [])] for c in choices},
        )

    def _labelled_by(self, labels: Labels, listings: list[Listing], notes: list[str]) -> list[Part]:
        """A part for each table that has these labels. Tables about the same images add their splits."""
        labelling = {listing: columns for listing in listings if (columns := _same_labels(listing, labels))}
        splitting = [other for other in self.all_listings if other not in labelling and other.gives_splits]
        parts, separator = [], self.settings.label_separator
        for listing, columns in labelling.items():
            joins = [
                Join(split=other.named_split, **other.part.model_dump(include=_JOIN_KEYS))
                for other in filter(listing.overlaps, splitting)
            ]
            parts.append(listing.part.changed(label_column=columns, label_separator=separator, join=joins))
        joined = {join.table for part in parts for join in part.join}
        for listing in listings:
            if not (listing in labelling or listing.name in joined or listing.group_column):
                notes.append(f"{listing.name} has no column {labels!r} and was left out.")
        return self._with_class_names(parts)

    def _with_class_names(self, parts: list[Part]) -> list[Part]:
        """Labels that are numbers take their names from a file such as classes.txt, if exactly one fits."""
        catalog, tables = self.inventory.catalog, {part.table for part in parts}
        files = [f for name, f in catalog.files.items() if _NAMES_FILE.fullmatch(name) and name not in tables]
        labels = read_layout(parts, self.inventory).classes if files else set()
        if not labels or not all(map(str.isdigit, labels)):
            return parts
        fitting = [file.name for file in files if numbered_names(labels, catalog.lines(file))]
        return [part.changed(class_names=fitting[0]) for part in parts] if len(fitting) == 1 else parts


def _best_first(listing: Listing) -> tuple[int, ...]:
    lacks = (not listing.has_label_column, not listing.likely_labels, not listing.possible_labels)
    return *lacks, listing.part.split != "train", -len(listing.table.rows)


def _label_choices(listings: list[Listing], classes: set[str]) -> list[Labels]:
    """The first table's, and unless it marks its labels, those of other tables about the same images."""
    first, choices = listings[0], list(listings[0].possible_labels)
    if classes:
        values = (first.table.values(choice) if isinstance(choice, str) else choice for choice in choices)
        known = [c for c, cells in zip(choices, values, strict=True) if classes & set(map(tidy_label, cells))]
        return known or (choices if first.has_label_column else [])
    for other in () if first.has_label_column else filter(first.overlaps, listings[1:]):
        seen = {plain(name) for choice in choices for name in as_list(choice)}
        choices += [choice for choice in other.likely_labels if seen.isdisjoint(map(plain, as_list(choice)))]
    return choices


def _same_labels(listing: Listing, labels: Labels) -> Labels | None:
    """The listing's own spelling of those columns, if it has them."""
    columns = [column for column in listing.table.columns if column != listing.part.split_column]
    if isinstance(labels, list):
        found = [matching_column(name, columns) for name in labels]
        return list(filter(None, found)) if all(found) else None
    if labels not in columns and listing.has_label_column and len(listing.likely_labels) == 1:
        return listing.likely_labels[0]
    return matching_column(labels, columns)


def with_groups(parts: list[Part], inventory: Inventory) -> list[Part]:
    """Gives data.group_column to each part: from its own table, or else from the tables that have it."""
    if not (column := inventory.settings.group_column):
        return parts
    part_tables = [inventory.table_of(part) if part.table else None for part in parts]
    if not (tables := list(dict.fromkeys([*filter(None, part_tables), *inventory.catalog.tables]))):
        raise HalftoneError("data.group_column is set, but no CSV or other table names any of the images")
    having = {table: name for table in tables if (name := table.find(column))}
    if not having and not all(part.group_column for part in parts):
        names = list(dict.fromkeys(name for table in tables for name in table.columns))
        problem = unknown_choice("column", column, names[:50])
        raise HalftoneError(f"data.group_column: in {some_of(table.name for table in tables)}, {problem}")
    joins = [
        Join(table=table.name, group_column=name)
        for table, name in having.items()
        if table not in part_tables or not split_named(table.base_name)
    ]
    grouped = []
    for part, table in zip(parts, part_tables, strict=True):
        if part.group_column or any(join.group_column for join in part.join):
            grouped.append(part)
        elif table in having:
            grouped.append(part.changed(group_column=having[table]))
        else:
            grouped.append(part.changed(join=part.join + joins))
    return grouped
