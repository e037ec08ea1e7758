"""Proposes a layout, where the user gave none, from the folders and the tables that name the images."""

import re
from contextlib import suppress

from halftone.config.data import DataSettings
from halftone.config.layout import Join, Part
from halftone.core.errors import HalftoneError
from halftone.data.layouts.folders import check_folders, propose_folders
from halftone.data.layouts.folders_or_table import tables_give_labels
from halftone.data.layouts.inventory import AmbiguousLayout, Inventory
from halftone.data.layouts.listing import Labels, Listing, listing_of
from halftone.data.layouts.read import first_number, listed_names, read_layout
from halftone.data.layouts.unread import check_unread
from halftone.data.readers.names import splits_among
from halftone.data.readers.samples import some_of, tidy_label
from halftone.data.tables.catalog import is_surely_table
from halftone.data.tables.columns import as_list, could_be_any, matching_column, named_column, plain
from halftone.data.tables.table import Table

_NAMES_FILE = re.compile(r"(?i)(.*/)?(classes|labels?|(class|label)[-_]?(names|list))\.(txt|names)")


def propose(inventory: Inventory, settings: DataSettings, notes: list[str]) -> list[Part]:
    keys = [key for key in ("labels_file", "file_column", "label_column") if getattr(settings, key)]
    keys += ["labels_from"] if settings.labels_from == "table" else []
    wants_folders = settings.labels_from == "folders"
    wants_table, has_settings = bool(keys) and not wants_folders, bool(keys) or wants_folders
    listings, everything = _listings(inventory, settings)
    if wants_table and not listings:
        raise HalftoneError(f"data.{keys[0]} is set, but no CSV or other table names any of the images")
    if not has_settings:
        _check_nesting(listings)

    folders = propose_folders(inventory.tagged)
    labels = {sample.name: sample.label for sample in read_layout(folders, inventory).samples}
    labels = labels if len(set(labels.values())) > 1 else {}
    # Tables about images in class folders, and those about other images.
    beside = [listing for listing in listings if 2 * len(listing.files & labels.keys()) > len(listing.files)]
    apart = [listing for listing in listings if listing not in beside]

    if labels and (wants_folders or not beside):
        from_tables = False
    else:
        from_tables = not labels or wants_table or tables_give_labels(beside, folders, labels)
    if from_tables and listings:
        if labels and not wants_table:
            notes.append("The folders are not the classes; data.labels_from=folders would make them so.")
        try:
            parts = _labelled(listings, everything, [], set(), inventory, notes)
        except AmbiguousLayout as error:
            if not has_settings and not error.candidates:
                check_unread(inventory, set(), [])
                error.cause += ". If the images have no labels yet, set data.labels_from=none"
            raise
    elif from_tables:
        parts = folders
    else:
        parts = _with_lists(folders, beside, settings, notes)
        if not wants_folders:
            parts += _labelled(apart, everything, parts, set(labels.values()), inventory, notes)
    if not has_settings:
        check_unread(inventory, None if from_tables and listings else set(labels.values()), parts)
    if not from_tables:
        check_folders(folders, inventory.tagged)
    _check_splits_are_read(everything, parts)
    return parts


def _listings(inventory: Inventory, settings: DataSettings) -> tuple[list[Listing], list[Listing]]:
    """The tables that may give the labels, and all of them: the others may still give splits."""
    catalog = inventory.catalog
    chosen, tables = catalog.tables, catalog.tables
    if settings.labels_file:
        chosen = catalog.named(settings.labels_file, "data.labels_file")
    elif settings.labels_from != "folders" or settings.group_column:
        for name in (name for name in catalog.failures if is_surely_table(catalog.files[name])):
            raise catalog.failures[name]
    if settings.file_column and chosen and not _any_has(chosen, settings.file_column):
        named_column("data.file_column", settings.file_column, chosen[0].columns, chosen[0].name)
    tables = list(dict.fromkeys([*chosen, *tables]))
    name_splits = splits_among(_split_name(table, inventory) for table in tables)
    listings = []
    for table in tables:
        is_needed = table in chosen and (settings.labels_from != "folders" or settings.group_column)
        with suppress(*([] if is_needed else [HalftoneError])):
            listings.append(
                listing_of(table, name_splits.get(_split_name(table, inventory)), inventory, settings)
            )
    return [listing for listing in listings if listing.table in chosen], listings


def _any_has(tables: list[Table], column: str) -> bool:
    return any(matching_column(column, table.columns) for table in tables)


def _split_name(table: Table, inventory: Inventory) -> str:
    """A sheet called `Test` names its split whatever its workbook is called."""
    sheet = table.name[len(inventory.catalog.file_of(table.name)) + 1 :]
    return sheet if splits_among([sheet]) else table.base_name


def _check_nesting(listings: list[Listing]) -> None:
    if not any(listing.has_label_column for listing in listings):
        for listing in (listing for listing in listings if listing.nested_columns):
            raise AmbiguousLayout(
                f"the labels may be nested in column {listing.nested_columns[0]!r} of {listing.table.name}, "
                f"in a form that is not read. Export them as CSV. If they are elsewhere, set "
                f"data.label_column or data.labels_from=folders",
                {},
            )


def _check_splits_are_read(listings: list[Listing], parts: list[Part]) -> None:
    if any(part.split or part.split_column or part.join for part in parts):
        return
    for listing in listings:
        if (column := listing.odd_split_column) and all(part.label_column != column for part in parts):
            raise AmbiguousLayout(
                f"column {column!r} of {listing.table.name} seems to give splits, but its values "
                f"({some_of(sorted(set(listing.free_columns[column])))}) do not say which. "
                f"Write train, val or test",
                {"If Halftone should cut the splits": parts},
            )


def _with_lists(
    folders: list[Part], beside: list[Listing], settings: DataSettings, notes: list[str]
) -> list[Part]:
    """The folders give the labels. Tables may add splits where the folders have none, or else groups."""
    lists = [
        listing
        for listing in beside
        if listing.part.split_column or listing.part.split not in (None, "folders")
    ]
    if any(part.split for part in folders):
        lists = []
    grouping = [
        listing for listing in beside if matching_column(settings.group_column or "", listing.table.columns)
    ]
    lists = lists or grouping
    unused = [listing.table.name for listing in beside if listing not in lists and listing not in grouping]
    if unused and settings.labels_from != "folders":
        notes.append(f"Labels come from the folders; data.labels_from=table reads {some_of(unused)}.")
    parts = [
        listing.part.changed(images=part.images, split=part.split or listing.part.split)
        for listing in lists
        for part in folders
    ]
    return parts or list(folders)


def _labelled(
    listings: list[Listing],
    everything: list[Listing],
    others: list[Part],
    classes: set[str],
    inventory: Inventory,
    notes: list[str],
) -> list[Part]:
    """Parts whose labels are in their tables. The folders label the `others`, with `classes`."""
    if not listings:
        return []
    listings = sorted(
        listings,
        key=lambda listing: (
            not listing.has_label_column,
            not listing.likely_labels,
            not listing.possible_labels,
            listing.part.split != "train",
            -len(listing.table.rows),
        ),
    )
    first = listings[0]
    choices = _label_choices(listings, classes)
    if classes and not choices:
        return []

    def parts_for(labels: Labels, notes: list[str]) -> list[Part]:
        labelling = {listing: columns for listing in listings if (columns := _same_labels(listing, labels))}
        parts, joined = [], set[Listing]()
        for listing, columns in labelling.items():
            splitting = [
                o for o in everything if o not in labelling and o.gives_splits and o.overlaps(listing)
            ]
            joined.update(splitting)
            joins = [
                Join(
                    table=o.table.name,
                    file_column=o.part.file_column,
                    split=o.named_split,
                    split_column=o.part.split_column,
                )
                for o in splitting
            ]
            separator = listing.settings.label_separator
            parts.append(listing.part.changed(label_column=columns, label_separator=separator, join=joins))
        for listing in listings:
            if not (
                listing in labelling
                or listing in joined
                or _any_has([listing.table], listing.settings.group_column or "")
            ):
                notes.append(f"{listing.table.name} has no column {labels!r} and was left out.")
        return _with_class_names(parts, inventory)

    if not choices and first.free_columns:
        raise AmbiguousLayout(
            f"{first.table.name} has no label column, only {some_of(list(map(repr, first.free_columns)))}. "
            f"If that holds the labels, name it in data.label_column",
            {},
        )
    if len(choices) != 1:
        columns = [name for choice in choices for name in as_list(choice)]
        candidates = {
            f"If the labels are in {choice!r}": [*others, *parts_for(choice, [])] for choice in choices
        }
        tables = [
            listing.table.name
            for listing in listings
            if listing is first or _any_has_choice(listing, choices, first)
        ]
        raise AmbiguousLayout(could_be_any("label_column", columns, some_of(tables)), candidates)
    return parts_for(choices[0], notes)


def _any_has_choice(listing: Listing, choices: list[Labels], first: Listing) -> bool:
    return any(choice in listing.likely_labels and choice not in first.likely_labels for choice in choices)


def _label_choices(listings: list[Listing], classes: set[str]) -> list[Labels]:
    """The first table's, and unless it marks its labels, those of other tables about the same images."""
    first = listings[0]
    for name in as_list(first.settings.label_column):
        named_column("data.label_column", name, first.table.columns, first.table.name)
    choices = list(first.possible_labels)
    if classes:
        known: list[Labels] = [
            choice
            for choice in choices
            if not classes.isdisjoint(
                map(tidy_label, first.table.values(choice) if isinstance(choice, str) else choice)
            )
        ]
        return known or (choices if first.has_label_column else [])
    if not first.has_label_column:
        seen = {plain(name) for choice in choices for name in as_list(choice)}
        for other in (listing for listing in listings[1:] if listing.overlaps(first)):
            new = [c for c in other.likely_labels if seen.isdisjoint(map(plain, as_list(c)))]
            seen.update(plain(name) for choice in new for name in as_list(choice))
            choices += new
    return choices


def _same_labels(listing: Listing, labels: Labels) -> Labels | None:
    columns = [column for column in listing.table.columns if column != listing.part.split_column]
    if isinstance(labels, list):
        found = [matching_column(name, columns) for name in labels]
        return list(filter(None, found)) if all(found) else None
    if labels not in columns and listing.has_label_column and len(listing.likely_labels) == 1:
        return listing.likely_labels[0]
    return matching_column(labels, columns)


def _with_class_names(parts: list[Part], inventory: Inventory) -> list[Part]:
    """Labels that are numbers take their names from a file such as classes.txt, if exactly one fits."""
    catalog = inventory.catalog
    files = [
        file
        for name, file in catalog.files.items()
        if _NAMES_FILE.fullmatch(name) and all(name != p.table for p in parts)
    ]
    if not files or not parts:
        return parts
    labels = {label for sample in read_layout(parts, inventory).samples for label in sample.labels}
    if not all(map(str.isdigit, labels)):
        return parts
    fitting = [f.name for f in files if first_number(labels, len(listed_names(catalog.text(f)))) is not None]
    return [part.changed(class_names=fitting[0]) for part in parts] if labels and len(fitting) == 1 else parts
