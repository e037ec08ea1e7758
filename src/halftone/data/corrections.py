"""From the labels that the data gives to the labels in use: `data.corrections`, then `data.rename`.

The corrections file has the columns `file`, `label` and, optionally, `source`. Neither step changes an
image's split. `preprocess` and `halftone label` both go through `GivenLabels`, so they always agree.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from json import dumps
from typing import NamedTuple, Self

from halftone.config.data import DataSettings
from halftone.core.errors import HalftoneError
from halftone.core.params import unknown_choice
from halftone.core.spreadsheets import as_written
from halftone.core.versioned import Versioned
from halftone.data.packed import NO_LABELS, TAG_SEPARATOR
from halftone.data.readers.names import Untagged
from halftone.data.readers.samples import UNLABELLED, Sample, Source, some_of, tidy_label
from halftone.data.sources.files import InMemory, OnDisk, SourceFile
from halftone.data.tables import columns as headers
from halftone.data.tables.cells import checked_labels
from halftone.data.tables.columns import matching_column, plain, words
from halftone.data.tables.file_index import FileIndex, has_image_suffix, image_stem
from halftone.data.tables.formats import read_grids
from halftone.data.tables.table import Row, Table, find_table

# In data/prepared.
LABELS_FILE = "labels.json"

# Words of the `source` column, beside `chosen` and `random`, which say how the photo was picked.
_CONFIRMED = {"confirmed", "fixed", "reviewed"}
# With these, a row without a label leaves the photo as it is, and does not drop it.
_UNCHANGED = {"skipped", "kept"}
# The columns that hold a model's answers, in the tables that Halftone writes.
_ANSWERS = ("suggested", "predicted")

Names = tuple[str, ...]


@dataclass(frozen=True)
class Correction:
    # None where the row gives no label. (UNLABELLED,) takes the image's label away.
    labels: Names | None
    dropped: bool = False
    source: str = ""
    line: int = 0

    @property
    def is_chosen(self) -> bool:
        return "chosen" in words(self.source)

    @property
    def is_answer(self) -> bool:
        """Whether it labels or drops the image."""
        return self.dropped or self.labels not in (None, (UNLABELLED,))


class Label(NamedTuple):
    """What holds for one image after the corrections and the renames."""

    # None for an unlabelled image.
    names: Names | None
    # A model picked the image, or may have. It is harder than most, so no score may use it.
    chosen: bool = False
    # A person has checked the label, so the audit does not suspect it.
    confirmed: bool = False
    dropped: bool = False


class GivenLabels(Versioned):
    """`data/prepared/labels.json`: the data's own labels, and all else that reading corrections needs."""

    # For every image, also those that are dropped or beyond `limit`. None for an unlabelled one.
    labels: dict[str, Names | None]
    multi_label: bool = False
    # The data has no labels and data.task is auto, so the corrections decide whether it is multi-label.
    any_task: bool = False
    # The name of the dataset's folder, by which an absolute path is recognised.
    folder: str | None = None
    # The columns of the data's tables, and those of them that give the labels.
    columns: list[str]
    label_columns: list[str]
    # data.rename, data.unlabelled and data.labels_encoding.
    rename: dict[str, str | None]
    unlabelled: list[str] | None = None
    encoding: str | None = None

    @classmethod
    def of(cls, source: Source, settings: DataSettings) -> Self:
        images = source.images
        on_disk = (sample.content for sample in images if isinstance(sample.content, OnDisk))
        return cls(
            labels={sample.name: sample.labels if sample.is_labelled else None for sample in images},
            multi_label=source.multi_label,
            any_task=not source.samples and settings.task == "auto",
            folder=next((content.root.name for content in on_disk), None) if settings.corrections else None,
            columns=list(source.columns),
            label_columns=source.label_columns,
            rename={tidy_label(old): new and tidy_label(new) for old, new in settings.rename.items()},
            unlabelled=settings.unlabelled,
            encoding=settings.labels_encoding,
        )

    @property
    def label_column(self) -> str:
        """The header for new corrections. The name of the data's own column ties them to that column."""
        named = len(self.label_columns) == 1 and not self.label_columns[0].isdigit()
        return self.label_columns[0] if named else "label"

    @cached_property
    def classes(self) -> set[str]:
        return {name for names in self.labels.values() for name in names or ()}

    def resolve(self, file: str, split: str, correction: Correction | None) -> Label:
        return self._resolve(self.labels[file], split, correction)

    def label_of(self, sample: Sample, split: str, correction: Correction | None) -> Label:
        """By sample, since a table may give one file twice, with different labels."""
        return self._resolve(sample.labels if sample.is_labelled else None, split, correction)

    def _resolve(self, given: Names | None, split: str, correction: Correction | None) -> Label:
        before = self._renamed(given)
        if correction and correction.dropped:
            return Label(None, dropped=True)
        if correction is None or correction.labels is None:
            return Label(before)
        source = set(words(correction.source))
        # The photo was a training photo when it was chosen. Another seed or fraction has moved it since.
        if correction.is_chosen and split != "train":
            return Label(before)
        if (names := self._renamed(correction.labels)) is None:
            return Label(None)
        # Training photos are offered for labelling by a model, so that is assumed unless the row denies it.
        chosen = correction.is_chosen or (before is None and split == "train" and "random" not in source)
        repeats = before is not None and set(names) == set(before)
        return Label(names, chosen, confirmed=repeats or not _CONFIRMED.isdisjoint(source))

    def _renamed(self, names: Names | None) -> Names | None:
        """An image becomes unlabelled when it loses all of its labels."""
        if not names:
            return names
        renamed = (self.rename.get(name, name) for name in names)
        return tuple(dict.fromkeys(name for name in renamed if name and name != UNLABELLED)) or None

    def cell(self, names: Collection[str] | None) -> str:
        """The `label` cell that gives an image these classes, or with None makes it unlabelled."""
        if names is None:
            return UNLABELLED
        # Corrections are renamed too, so where two classes swap names, a row needs the old one.
        old_names = {new: old for old, new in self.rename.items() if new in self.rename}
        spelled = sorted(old_names.get(name, name) for name in names)
        if any(TAG_SEPARATOR in name or name.startswith("[") for name in spelled):
            return dumps(spelled, ensure_ascii=False)
        return TAG_SEPARATOR.join(spelled) or NO_LABELS

    def read_corrections(
        self, content: bytes, name: str, source: Source | None = None
    ) -> dict[str, Correction]:
        """By the image's path. The extension of `name` gives the format, which may be a tool's export.

        With the data's `source`, it also refuses rows that were made for another label column.
        """
        if (table := self._read_table(content, name)) is None:
            return {}
        file_column = "file" if "file" in table.file_columns else table.file_column()
        others = [column for column in table.columns if column != file_column]
        gives_labels = matching_column("source", self.label_columns)
        source_column = None if gives_labels else matching_column("source", others)
        column, other_tasks = self._label_column(table, [other for other in others if other != source_column])
        spellings = {label.casefold(): label for label in sorted(self._known)}
        has_answers = any(plain(other) in _ANSWERS for other in others)
        corrections, passed_over = dict[str, Correction](), 0
        for row in table.rows:
            where, cell = f"{name} line {row.line}", as_written(table.value(row, column))
            if not cell and any(table.value(row, other) for other in other_tasks):
                passed_over += 1
                continue
            labels = self._labels_in(cell, where, column, spellings)
            if table.is_export and labels in (None, (UNLABELLED,)):  # a task that nobody has answered
                continue
            file = self._paths.find(as_written(table.value(row, file_column)), where, table.is_export)
            how = table.value(row, source_column).lower()
            # In a filled-in list of suggestions, an empty label is only a missing answer.
            dropped = labels is None and not has_answers and _UNCHANGED.isdisjoint(words(how))
            if dropped and row is table.rows[-1] and content.endswith(row.cells[0].encode()):
                raise HalftoneError(f"{where} may be cut short. Give its label, or a comma to drop the file")
            _add_row(corrections, file, Correction(labels, dropped, how, row.line), where)
        is_tied = column and plain(column) != "label" and matching_column(column, self.label_columns)
        if source and column and not is_tied:
            _check_made_for_these_labels(name, column, corrections, source)
        if source and passed_over:
            source.findings.notes.append(
                f"{passed_over:,} correction(s) are for {some_of(list(map(repr, other_tasks)))}, not for the "
                f"labels in use, and were not applied."
            )
        return corrections

    @cached_property
    def _known(self) -> set[str]:
        return {*self.classes, *self.rename, *filter(None, self.rename.values())}

    @cached_property
    def _paths(self) -> "_Paths":
        return _Paths(self.labels, self.folder)

    def _labels_in(
        self, cell: str, where: str, column: str | None, spellings: dict[str, str]
    ) -> Names | None:
        """`Cat` is the class `cat`. `spellings` has each class by its lower case, and gains the new ones."""
        several = self.multi_label or self.any_task
        names = checked_labels(cell, TAG_SEPARATOR if several else None, where, column)
        if len(names) > 1 and not several:
            raise HalftoneError(f"{where} gives several labels, and this data has one for each image")
        if not names:
            return () if several and cell == NO_LABELS else None
        kept, untagged = [], Untagged(self.unlabelled)
        for name in names:
            if name in self._known:
                kept.append(name)
            elif name not in untagged:
                if len(name) > 2:  # `A` and `a` may be two classes
                    spellings.setdefault(name.casefold(), name)
                kept.append(spellings.get(name.casefold(), name))
        return tuple(sorted(set(kept))) or (UNLABELLED,)

    def _read_table(self, content: bytes, name: str) -> Table | None:
        """None for a header alone."""
        if content.strip() in (b"", b"file,label"):  # spares indexing the images
            return None
        if conflict := re.search(rb"^<<<<<<< ", content, re.MULTILINE):
            line = content.count(b"\n", 0, conflict.start()) + 1
            raise HalftoneError(f"{name} line {line} starts a Git merge conflict. Resolve it")
        file, index = SourceFile(name, InMemory(content)), self._paths.index
        try:
            # The rows that Halftone writes are UTF-8, whatever the dataset's tables are.
            grids = read_grids(file, index, None)
        except HalftoneError:
            if not self.encoding:
                raise
            grids = read_grids(file, index, self.encoding)
        tables = [table for grid in grids if (table := find_table(grid, index, self.columns))]
        if len(tables) > 1:
            raise HalftoneError(f"{name} has several sheets that name images. Keep the corrections in one")
        if not tables and any(not _is_header(grid.rows[-1]) for grid in grids):
            example = next(iter(self.labels), "cat/1.jpg")
            raise HalftoneError(
                f"{name} names none of the images. Its `file` column takes paths such as {example}"
            )
        return tables[0] if tables else None

    def _label_column(self, table: Table, columns: list[str]) -> tuple[str | None, list[str]]:
        """The column that corrects the labels in use, and those that correct other columns of the data."""
        answer = next((column for column in columns if plain(column) in _ANSWERS), None)
        if answer and matching_column("split", columns) and not table.is_export:
            raise HalftoneError(
                f"{table.name} is a list of a model's answers, whose `label` column holds the old labels. "
                f"Keep the rows that you agree with, delete `label`, and rename `{answer}` to `label`"
            )
        columns = [column for column in columns if plain(column) not in (*_ANSWERS, "probability")]
        if table.is_export:
            questions = (
                c for c in columns if not headers.is_bookkeeping(c) and not headers.may_name_groups(c)
            )
            columns = table.label_columns or [c for c in questions if plain(c) not in headers.FILE_NAMES]
        in_use = self.label_columns if len(self.label_columns) == 1 else []
        exact = [column for column in columns if matching_column(column, in_use)]
        general = [column for column in columns if plain(column) in ("label", "labels")]
        of_data = [c for c in columns if not c.isdigit() and matching_column(c, self.columns)]
        other_tasks = [column for column in of_data if column not in exact and column not in general]
        rest = [column for column in columns if column not in other_tasks]
        found = exact or general or [column for column in rest if plain(column) in headers.LABEL_NAMES]
        if not found and other_tasks:
            return None, other_tasks
        if len(found := found or [c for c in rest if not c.isdigit() or table.values(c)] or rest[:1]) != 1:
            raise HalftoneError(f"{table.name} needs the columns `file` and `label`")
        # Beside `label`, the data's other columns are only there for the reader.
        return found[0], other_tasks if exact and not general else []


def load_corrections(
    source: Source, settings: DataSettings, content: bytes
) -> tuple[GivenLabels, dict[str, Correction]]:
    """`content` is that of the file that data.corrections names. Notes what it does in the findings."""
    given = GivenLabels.of(source, settings)
    corrections = given.read_corrections(content, settings.corrections or "", source)
    classes = given.classes.union(*(row.labels or () for row in corrections.values())) - {UNLABELLED}
    for old in given.rename:
        if old not in classes:
            raise HalftoneError(f"data.rename: {unknown_choice('class', old, sorted(classes)[:50])}")
    labels = [row.labels for row in corrections.values() if row.labels is not None and row.is_answer]
    given.multi_label |= any(len(names) != 1 for names in labels)
    dropped = sum(row.dropped for row in corrections.values())
    notes = source.findings.notes
    if labels or dropped:
        notes.append(f"Corrections relabel {len(labels):,} file(s) and drop {dropped:,}.")
    new = set[str]().union(*labels) - given.classes - {*given.rename, *given.rename.values()}
    if new and given.classes:
        notes.append(f"Corrections add the class(es) {some_of(sorted(new))}. Check their spelling.")
    return given, corrections


def corrected_samples(source: Source, settings: DataSettings, content: bytes) -> list[Sample]:
    """The images that have a label and may be scored on, for data that is not split here."""
    given, corrections = load_corrections(source, settings, content)
    return [
        sample.with_labels(names, given.multi_label)
        for sample in source.images
        if (names := given.label_of(sample, "test", corrections.get(sample.name)).names) is not None
    ]


def _add_row(corrections: dict[str, Correction], file: str, row: Correction, where: str) -> None:
    """Rows about one file must agree. One without an answer, as for a skipped photo, gives way."""
    earlier = corrections.setdefault(file, row)
    if earlier is row or not row.is_answer:
        return
    if not earlier.is_answer:
        corrections[file] = row
    elif earlier.labels == row.labels:
        corrections[file] = replace(row, source=f"{earlier.source} {row.source}".strip())
    else:
        raise HalftoneError(f"{where} contradicts line {earlier.line} about {file}. Delete one of them")


def _is_header(row: Row) -> bool:
    cells = [cell for whole in row.cells for cell in re.split("[,;\t]", whole)]
    has_usual_name = any(plain(cell) in headers.FILE_NAMES | headers.LABEL_NAMES for cell in cells)
    return has_usual_name and not any(map(has_image_suffix, cells))


def _check_made_for_these_labels(
    name: str, header: str, corrections: Mapping[str, Correction], source: Source
) -> None:
    """Rows under a header such as `label` were made for the column whose cells they would really change."""
    if len(source.label_columns) != 1:
        return
    labels = {file: row.labels or () for file, row in corrections.items()}
    given = {file: names[0].casefold() for file, names in labels.items() if len(names) == 1}

    def changes(cells: dict[str, str]) -> int:
        cells = {file: tidy_label(cell).casefold() for file, cell in cells.items()}
        values = set(cells.values())
        return sum(label in values and cells.get(file) != label for file, label in given.items())

    [in_use] = source.label_columns
    # A header that is the column's own name settles a tie.
    needed = changes({sample.name: TAG_SEPARATOR.join(sample.labels) for sample in source.samples})
    needed += plain(header) == plain(in_use)
    for column in source.columns if given else ():
        if column != in_use and not headers.is_bookkeeping(column) and not headers.may_name_groups(column):
            cells = source.columns[column]()
            if 2 * len(set(cells.values())) <= len(cells) and changes(cells) >= max(needed, len(given) / 2):
                raise HalftoneError(
                    f"{name} may have been made for column {column!r}, and the labels in use are those of "
                    f"{in_use!r}. Put the name of the column that it corrects in its header: `file,{column}` "
                    f"or `file,{in_use}`"
                )


class _Paths:
    """Finds the one image that a row names. A file that is gone never matches another of the same name."""

    def __init__(self, names: Collection[str], folder: str | None) -> None:
        self._names, self._root = names, folder and f"/{folder.casefold()}/"
        self._top_folders = {_top_folder(name.casefold()) for name in names}
        self._by_stem = defaultdict(list)
        for name in names:
            self._by_stem[image_stem(name.casefold()).rpartition("/")[2]].append(name)
        self.index = FileIndex([SourceFile(name, InMemory(b"")) for name in names])

    def find(self, cell: str, where: str, is_export: bool) -> str:
        if cell in self._names:
            return cell
        found = self._by_path("/".join(part for part in re.split(r"[/\\]", cell) if part not in ("", ".")))
        # A labelling tool names an image by its own address for it.
        if not found and (is_export or re.search(r"://|^/data/(upload|local-files)/", cell)):
            found = [file.name for file in match.files] if (match := self.index.match(cell)) else []
        if len(found) != 1:
            fits = f"could be any of {some_of(found)}" if found else "is no image in use"
            raise HalftoneError(
                f"{where}: {cell!r} {fits}. Give its path within the dataset, or delete the row"
            )
        return found[0]

    def _by_path(self, path: str) -> list[str]:
        if path in self._names:
            return [path]
        path = path.casefold()
        candidates = self._by_stem.get(image_stem(path).rpartition("/")[2], [])

        def matching(fits: Callable[[str], bool]) -> list[str]:
            """The images of that file name whose path fits, with or without its extension."""
            return [name for name in candidates if fits(name.casefold()) or fits(image_stem(name.casefold()))]

        found = matching(lambda name: name == path)
        if not found and (root := self._root):  # a path that starts above the dataset's folder
            found = matching(lambda name: f"/{path}".endswith(root + name))
        # The end of a path will do, unless it could be the whole path of a file that is gone.
        if not found and _top_folder(path) not in self._top_folders:
            found = matching(lambda name: name.endswith(f"/{path}"))
        return found


def _top_folder(path: str) -> str:
    return path.partition("/")[0] if "/" in path else ""
