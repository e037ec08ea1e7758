"""Tables that name no image, but a folder or a value of another table, such as one row for each patient.

Each is spread out to a row for each image, and is then a table like any other.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from halftone.core.errors import HalftoneError
from halftone.data.readers.columns import may_name_groups, plain, sounds_like_labels
from halftone.data.readers.split_names import split_named
from halftone.data.readers.table import Grid, Row, Table, columns_and_rows, usual_label_columns
from halftone.data.sources.source_files import SourceFile

_IMAGE_COLUMN = "(image)"

# For each key, the cells that name its images.
_Keys = dict[str, list[str]]


def spread_out(
    grid: Grid, images: Sequence[SourceFile], tables: Sequence[Table], column_names: Sequence[str]
) -> Table | None:
    """None unless one of the grid's columns looks up the images' folders, or a column of `tables`."""
    for position, keys, shared_name in (*_shared_columns(grid, tables), *_folder_columns(grid, images)):
        try:
            columns, rows = columns_and_rows(
                grid, position, partial(_is_among, keys), [*column_names, shared_name]
            )
        except HalftoneError:
            continue
        used = [row for row in rows if _key(row.cell(position)) in keys]
        covered = sum(len(keys[_key(row.cell(position))]) for row in used)
        is_lookup = len(used) == len({_key(row.cell(position)) for row in used}) > 1
        # A table about the classes only describes them.
        if not is_lookup or sounds_like_labels(columns[position]):
            continue
        if 2 * covered <= len(images) and len(used) < 0.8 * len(rows):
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
        spread = [
            Row(row.line, [image, *map(row.cell, kept)])
            for row in used
            for image in keys[_key(row.cell(position))]
        ]
        # Folders of another kind may be the classes themselves, whatever the table calls its columns.
        trusted = shared_name or may_name_groups(columns[position])
        labels = usual_label_columns(names) if trusted else []
        return Table(grid.name, [_IMAGE_COLUMN, *names], spread, [_IMAGE_COLUMN], labels)
    return None


def _is_among(keys: _Keys, cell: str) -> bool:
    return _key(cell) in keys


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
        for folder in set(map(_key, image.parts[:-1])):
            found[folder].append(image.name)
    keys = {folder: names for folder, names in found.items() if not split_named(folder)}
    cells = {(position, _key(cell)) for row in grid.rows for position, cell in enumerate(row.cells)}
    for position, _ in Counter(position for position, cell in sorted(cells) if cell in keys).most_common(1):
        yield position, keys, ""
