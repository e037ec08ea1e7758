"""Which of a dataset's files are tables about its images. Each file is parsed once."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial

from halftone.core.errors import HalftoneError
from halftone.core.params import unknown_choice
from halftone.data.readers.names import split_named
from halftone.data.readers.samples import tidy_label, without_extension
from halftone.data.sources.files import SourceFile
from halftone.data.tables.columns import may_name_groups, plain, sounds_like_labels, usual_label_columns
from halftone.data.tables.file_index import FileIndex, Likeness
from halftone.data.tables.formats import ONLY_TABLES, TABLE_READERS, read_grids, read_text, suffix_of
from halftone.data.tables.table import SHEET_MARK, Grid, Row, Table, columns_and_rows, find_table

# These may name every image, and label none. Kaggle's sample_submission.csv has made-up labels.
_NEVER_LABELS = re.compile(
    r"(licen[cs]es?|readme|copying|credits|attributions?|citation|checksums?|(md5|sha\d+)(sums?)?)(\.\w+)*"
    r"|.*submission.*|thumbs\.db|desktop\.ini|.*\.(py|ipynb|sh|md5|sha\d+|sfv|torrent|aae|thm|dvc|bak|tmp)"
)
_PLAIN_TABLE = re.compile(r"(labels?|train|val|valid|test)\.txt")

_IMAGE_COLUMN = "(image)"

# For each key, the cells that name its images.
_Keys = dict[str, list[str]]


def never_holds_labels(file: SourceFile) -> bool:
    return bool(_NEVER_LABELS.fullmatch(file.base_name))


def is_surely_table(file: SourceFile) -> bool:
    """By its format, or by a name such as `labels.txt`."""
    is_table = suffix_of(file) in ONLY_TABLES or bool(_PLAIN_TABLE.fullmatch(file.base_name))
    return is_table and not never_holds_labels(file)


class Catalog:
    """`column_names` are those that the user gave. They help to find a table's header."""

    def __init__(
        self, index: FileIndex, others: list[SourceFile], encoding: str | None, column_names: Sequence[str]
    ) -> None:
        self.files = {file.name: file for file in others}
        # Why a file that might be a table was not read.
        self.failures: dict[str, HalftoneError] = {}
        self.index, self._encoding, self._column_names = index, encoding, column_names
        self.grids = cache(partial(read_grids, index=index, encoding=encoding))
        self.tables_in = cache(self._tables_in)
        self._direct_tables = cache(lambda f: [find_table(g, index, column_names) for g in self.grids(f)])

    @cached_property
    def sidecars(self) -> set[str]:
        """Files named after an image, as `1.xml` or `1.jpg.json` is. One or two may be so by chance."""
        names = {image.base_name for image in self.index.images}
        names |= set(map(without_extension, names))
        found = {name for name, file in self.files.items() if file.base_name.rpartition(".")[0] in names}
        return found if len(found) > 2 else set()

    def _files_named(self, name: str) -> list[SourceFile]:
        """By their path, or else by the end of it."""
        if name in self.files:
            return [self.files[name]]
        return [file for path, file in self.files.items() if path.endswith(f"/{name}")]

    def find(self, name: str, key: str) -> list[SourceFile]:
        """The files that the parameter `key` names."""
        if found := self._files_named(name):
            return found
        choices = [path for path, file in self.files.items() if suffix_of(file) in TABLE_READERS]
        raise HalftoneError(f"{key}: {unknown_choice('file', name, choices[:20])}")

    def lines(self, file: SourceFile) -> list[str]:
        return list(map(tidy_label, read_text(file, self._encoding).strip().splitlines()))

    def file_of(self, table: str) -> str:
        """The file of a table such as `book.xlsx#Sheet1`."""
        books = (table[: mark.start()] for mark in re.finditer(SHEET_MARK, table))
        return table if table in self.files else next(filter(self._files_named, books), table)

    def named(self, name: str, key: str) -> list[Table]:
        """The tables in the file, or the sheet, that the parameter `key` names."""
        book = name if self._files_named(name) else self.file_of(name)
        files, sheet = self.find(book, key), name[len(book) :].casefold()
        tables = [table for file in files for table in self.tables_in(file)]
        if (found := [table for table in tables if table.name.casefold().endswith(sheet)]) or not sheet:
            return found
        # A workbook's only table goes by the workbook's name.
        grids = [grid for file in files for grid in self.grids(file) if grid.name.casefold().endswith(sheet)]
        if found := [t for t in tables if any(t.rows[0] in grid.rows for grid in grids)]:
            return found
        raise HalftoneError(f"{key}: {unknown_choice('table', name, [table.name for table in tables])}")

    def _tables_in(self, file: SourceFile) -> list[Table]:
        tables = []
        for grid, table in zip(self.grids(file), self._direct_tables(file), strict=True):
            # Patients' numbers, too, look like the names of numbered files.
            if is_surely_table(file) and (not table or all(map(may_name_groups, table.file_columns))):
                others = [other for other in self._all_direct if other is not table]
                table = spread_out(grid, self.index.images, others, self._column_names) or table
            tables += [table] if table else []
        # A sheet of totals holds numbers, which look like the names of numbered files.
        if len(tables) > 1:
            tables = [table for table in tables if self._names_images(table, Likeness.NUMBER)] or tables
        if len(tables) == 1:
            tables[0].name = file.name
        return tables

    @cached_property
    def tables(self) -> list[Table]:
        """All that are about the images. A file that does not parse is among the `failures`."""
        tables = []
        for file in self._candidates:
            try:
                found = self.tables_in(file)
            except HalftoneError as error:
                self.failures[file.name] = error
                continue
            tables += [t for t in found if is_surely_table(file) or self._names_images(t, Likeness.STEM)]
        return tables

    @cached_property
    def _candidates(self) -> list[SourceFile]:
        files = (file for file in self.files.values() if suffix_of(file) in TABLE_READERS)
        return [file for file in files if not never_holds_labels(file) and file.name not in self.sidecars]

    def _names_images(self, table: Table, least: Likeness) -> bool:
        """Whether most of its rows name images, or its rows name most of the images."""
        cells = table.values(table.file_columns[0])
        matches = [m for m in map(self.index.match, set(cells)) if m and m.likeness >= least]
        is_export = table.label_columns and any(m.likeness == Likeness.NAME for m in matches)
        return bool(is_export) or len(matches) > max(2, min(len(table.rows), len(self.index.images)) / 2)

    @cached_property
    def _all_direct(self) -> list[Table]:
        tables: list[Table] = []
        for file in self._candidates:
            with suppress(HalftoneError):
                tables += filter(None, self._direct_tables(file))
        return tables


def spread_out(
    grid: Grid, images: Sequence[SourceFile], tables: Sequence[Table], column_names: Sequence[str]
) -> Table | None:
    """Gives a row for each image to a table that has one for each patient, or the like.

    None unless one of the grid's columns holds the images' folders, or the values of a column of `tables`.
    """
    for position, keys, shared_name in (*_shared_columns(grid, tables), *_folder_columns(grid, images)):
        cells = (row.cell(position) for row in grid.rows)
        images_of = {cell: keys[_key(cell)] for cell in cells if _key(cell) in keys}
        try:
            columns, rows = columns_and_rows(grid, position, images_of.get, [*column_names, shared_name])
        except HalftoneError:
            continue
        used = [row for row in rows if row.cell(position) in images_of]
        pairs = [(image, row) for row in used for image in images_of[row.cell(position)]]
        is_lookup = len(used) == len({_key(row.cell(position)) for row in used}) > 1
        # A table about the classes only describes them.
        if not is_lookup or sounds_like_labels(columns[position]):
            continue
        if 2 * len(pairs) <= len(images) and len(used) < 0.8 * len(rows):
            continue
        given = set(map(plain, column_names))
        kept = [
            place
            for place, column in enumerate(columns)
            if place == position
            or plain(column) in given
            or sounds_like_labels(column)
            or 1 < len({row.cell(place) for row in used}) <= 0.75 * len(used)
        ]
        if len(kept) == 1 and not split_named(grid.name.rpartition("/")[2]):
            continue
        names = [columns[place] for place in kept]
        spread = [Row(row.line, [image, *map(row.cell, kept)]) for image, row in pairs]
        # Folders of another kind may be the classes themselves, whatever the table calls its columns.
        trusted = shared_name or may_name_groups(columns[position])
        labels = usual_label_columns(names) if trusted else []
        return Table(grid.name, [_IMAGE_COLUMN, *names], spread, [_IMAGE_COLUMN], labels)
    return None


def _key(cell: str) -> str:
    """Spreadsheets drop the zeros before a number."""
    return (cell.lstrip("0") or "0") if cell.isdigit() else cell.casefold()


def _shared_columns(grid: Grid, tables: Sequence[Table]) -> Iterator[tuple[int, _Keys, str]]:
    headers = [grid.header] if grid.header else [row.cells for row in grid.rows[:20]]
    places = {plain(cell): position for cells in headers for position, cell in enumerate(cells)}
    found: dict[str, _Keys] = defaultdict(lambda: defaultdict(list))
    for table in tables:
        for column in table.columns:
            if plain(column) in places and not column.isdigit() and column != table.file_columns[0]:
                for row in table.rows:
                    if cell := table.value(row, column):
                        found[plain(column)][_key(cell)].append(table.value(row, table.file_columns[0]))
    for name, keys in found.items():
        yield places[name], {key: list(dict.fromkeys(cells)) for key, cells in keys.items()}, name


def _folder_columns(grid: Grid, images: Sequence[SourceFile]) -> Iterator[tuple[int, _Keys, str]]:
    found = defaultdict(list)
    for image in images:
        for folder in set(map(_key, image.folders)):
            found[folder].append(image.name)
    keys = {folder: names for folder, names in found.items() if not split_named(folder)}
    cells = {(position, _key(cell)) for row in grid.rows for position, cell in enumerate(row.cells)}
    for position, _ in Counter(position for position, cell in sorted(cells) if cell in keys).most_common(1):
        yield position, keys, ""
