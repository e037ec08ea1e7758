"""Stops at files that may hold labels and were not read, so that the folders never stand in for them."""

import re
from collections import Counter
from collections.abc import Collection
from urllib.parse import unquote

from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.data.layouts.inventory import AmbiguousLayout, Inventory, is_material
from halftone.data.readers.names import is_named_for_labels
from halftone.data.readers.samples import some_of, without_extension
from halftone.data.sources.archives import ARCHIVE_SUFFIX
from halftone.data.sources.files import SourceFile
from halftone.data.tables.catalog import is_surely_table, never_holds_labels
from halftone.data.tables.columns import usual_label_columns, words
from halftone.data.tables.file_index import has_image_suffix
from halftone.data.tables.formats import TABLE_READERS, suffix_of
from halftone.data.tables.table import Grid

# Formats for data, whose content cannot be searched for the images' names.
_OPAQUE = {".mat", ".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".parquet", ".feather", ".arrow"}
_OPAQUE |= {".db", ".sqlite", ".sqlite3", ".mdb", ".accdb", ".dbf", ".rds", ".rdata", ".rda", ".sav", ".dta"}
_OPAQUE |= {".numbers", ".xlsb", ".sas7bdat"}
_MEDIA = {".mp4", ".mov", ".avi", ".mkv", ".wav", ".mp3", ".psd", ".raw", ".raf", ".orf", ".rw2", ".svg"}
_MODEL_WORDS = {"model", "weights", "checkpoint"}
_SEARCHED_BYTES = 16 << 20


def check_unread(inventory: Inventory, classes: Collection[str] | None, parts: list[Part]) -> None:
    """`classes` are the folders'. With None a table has the labels, and only files naming images stop."""
    catalog = inventory.catalog
    # Food-101 has each list both as text and as JSON.
    read = {without_extension(catalog.file_of(table.name)) for table in catalog.tables}
    read |= {without_extension(part.class_names) for part in parts if part.class_names}
    files = [f for f in catalog.files.values() if not never_holds_labels(f) and suffix_of(f) not in _MEDIA]
    files = [file for file in files if without_extension(file.name) not in read]
    if classes is not None and not classes:  # The caller then says why no table was read.
        files = [file for file in files if not is_surely_table(file) or catalog.tables or catalog.sidecars]
    sidecars = [file.name for file in files if file.name in catalog.sidecars]
    reasons = {}
    if classes is not None and is_material(len(sidecars), len(inventory.images)):
        reasons[sidecars[0]] = f"it and {len(sidecars) - 1:,} more are each named after an image"
    names = _distinctive_names(inventory.images) if files else set()
    distinct = min(len(inventory.images), len(set(map(without_extension, names))))
    for file in (file for file in files if file.name not in catalog.sidecars):
        reason = None if classes is None else _looks_like_labels(file, inventory, classes)
        if reason := reason or _names_images(file, names, distinct):
            if failure := catalog.failures.get(file.name):
                raise HalftoneError(f"{failure}. If it holds no labels, name it in data.exclude")
            reasons[file.name] = reason
    if reasons:
        listing = some_of([f"{name} ({reason})" for name, reason in reasons.items()], 5)
        meant = "data.labels_from=table" if classes is None else "data.labels_from=folders"
        raise AmbiguousLayout(
            f"the labels may be in a file that cannot be read as a table of the images: {listing}. Save them "
            f"as CSV, with a column of file names such as {inventory.images[0].parts[-1]}. If it holds no "
            f"labels, name it in data.exclude" + (f", or set {meant}" if classes is None or classes else ""),
            {f"If the folders ({some_of(sorted(classes), 4)}) are the classes": parts} if classes else {},
        )


def _distinctive_names(images: list[SourceFile]) -> set[str]:
    """The words by which another file would name the images. Short stems could occur in any text."""
    names = {re.split(r"[^\w.-]", image.base_name)[-1] for image in images}
    stems = set(map(without_extension, names))
    return names | {stem for stem in stems if len(stem) >= 6 and re.search(r"\d", stem)}


def _start_of(file: SourceFile) -> str:
    with file.content.open() as stream:
        # Without the zeros, names show in UTF-16 too.
        return stream.read(_SEARCHED_BYTES).replace(b"\0", b"").decode(errors="replace").lower()


def _names_images(file: SourceFile, names: set[str], images: int) -> str | None:
    if ARCHIVE_SUFFIX.search(file.name):
        return None
    # Addresses are percent-encoded, and labelling tools put a prefix before each upload's name.
    text = re.sub(r"(?<=/)[0-9a-f]{8}-", "", unquote(_start_of(file)).lower())
    found = set(map(without_extension, names.intersection(re.findall(r"[\w.-]+", text))))
    return "it names images" if len(found) > 100 or is_material(len(found), images) else None


def _looks_like_labels(file: SourceFile, inventory: Inventory, classes: Collection[str]) -> str | None:
    if suffix_of(file) in _OPAQUE - TABLE_READERS.keys():
        return None if _MODEL_WORDS.intersection(words(file.parts[-1])) else "its format is not read"
    if suffix_of(file) == ".json" and file.name in inventory.catalog.failures:
        return "it does not parse"
    # A list of the classes has about a line for each.
    enough = max(2 * len(classes), len(inventory.images) / 10, 3)
    if is_surely_table(file) and file.name not in inventory.catalog.failures:
        rows = [row for grid in inventory.catalog.grids(file) for row in grid.rows]
        if len(rows) < 2 and all(len(row.cells) > 1 and usual_label_columns(row.cells) for row in rows):
            return "it has no rows, as after an export that failed"
        grids = [grid for grid in inventory.catalog.grids(file) if len(grid.rows) > enough]
        if any(map(_has_repeating_column, grids)):
            name = first_image_name(grids)
            return f"it names {name}, which is not there" if name else "no column of it names the images"
    elif is_named_for_labels(file.name):
        text = _start_of(file)
        values = Counter(re.findall(r"\w+", text))
        is_text = "\ufffd" not in text[:1000] and not ARCHIVE_SUFFIX.search(file.name)
        about_classes = classes and all(not name.isdigit() and name.lower() in text for name in classes)
        if not is_text or (values.total() > max(enough, 2 * len(values)) and not about_classes):
            return "its name says so"
    return None


def first_image_name(grids: list[Grid]) -> str | None:
    cells = (cell for grid in grids for row in grid.rows for cell in row.cells)
    return next(filter(has_image_suffix, cells), None)


def _has_repeating_column(grid: Grid) -> bool:
    positions = range(max(len(row.cells) for row in grid.rows))
    columns = ([cell for row in grid.rows[1:] if (cell := row.cell(position))] for position in positions)
    return any(1 < len(set(cells)) <= len(cells) / 2 for cells in columns)
