"""`data.corrections`: a table that relabels or drops files, so that a reviewer sees label fixes as a diff."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from halftone.config.data import DataSettings
from halftone.core.errors import HalftoneError
from halftone.core.files import file_sha256
from halftone.core.spreadsheets import as_written
from halftone.data.packed import NO_LABELS, TAG_SEPARATOR
from halftone.data.readers.columns import (
    FILE_NAMES,
    LABEL_NAMES,
    is_bookkeeping,
    matching_column,
    may_name_groups,
    only_column,
    plain,
)
from halftone.data.readers.file_index import FileIndex, has_image_suffix
from halftone.data.readers.labels import labels_in
from halftone.data.readers.samples import Findings, Sample, Source, some_of, tidy_label
from halftone.data.readers.table import Row, Table, find_table
from halftone.data.readers.table_formats import read_grids
from halftone.data.readers.untagged import Untagged
from halftone.data.sources.source_files import OnDisk, SourceFile
from halftone.data.splits.assign import Splits

# New labels by file; None drops it.
Corrections = dict[str, tuple[str, ...] | None]


def take_corrections(source: Source, settings: DataSettings, file: Path) -> Corrections:
    """Unlabelled images that the table labels move to the source's samples."""
    if not (name := settings.corrections):
        return {}
    everything = [*source.samples, *source.unlabelled]
    if (table := _read_table(name, file, everything, settings, list(source.columns))) is None:
        return {}
    file_column = only_column("file_column", table.file_columns, FILE_NAMES, name)
    column, for_others = _label_column(table, file_column, source)
    multi_label = any(sample.tags is not None for sample in source.samples[:1])
    known = {label for sample in source.samples for label in sample.labels}
    by_case, untagged = {label.casefold(): label for label in sorted(known)}, Untagged(settings.unlabelled)
    paths, corrections, passed_over = _Paths(everything), Corrections(), 0
    for row in table.rows:
        where, given = f"{name} line {row.line}", as_written(table.value(row, column)) if column else ""
        if not given and any(table.value(row, other) for other in for_others):
            passed_over += 1
            continue
        path = paths.find(as_written(table.value(row, file_column)), where)
        names = labels_in(given, TAG_SEPARATOR if multi_label else None)
        if len(names) > 1 and not multi_label:
            raise HalftoneError(f"{where} gives several labels, and this data has one for each image")
        names = tuple(n if n in known else by_case.get(n.casefold(), n) for n in names if n not in untagged)
        labels = names if names or (multi_label and given == NO_LABELS) else None
        if corrections.setdefault(path, labels) != labels:
            raise HalftoneError(f"{where} contradicts an earlier row about {path}")
    if column and (plain(column) == "label" or not matching_column(column, source.label_columns)):
        _check_made_for_these_labels(name, column, corrections, source)
    if passed_over:
        source.findings.notes.append(
            f"{passed_over:,} correction(s) are for {some_of(list(map(repr, for_others)))}, not for the "
            f"labels in use, and were not applied."
        )
    _label_the_unlabelled(source, corrections, multi_label)
    return corrections


def _read_table(
    name: str, file: Path, samples: list[Sample], settings: DataSettings, columns: list[str]
) -> Table | None:
    """None for a header alone."""
    content = OnDisk(Path(), str(file), file_sha256(file))
    index = FileIndex([SourceFile(own, content) for own in dict.fromkeys(sample.name for sample in samples)])
    try:
        # The rows that Halftone offers to paste are UTF-8, whatever the dataset's tables are.
        grids = read_grids(SourceFile(name, content), index, None)
    except HalftoneError:
        if not settings.labels_encoding:
            raise
        grids = read_grids(SourceFile(name, content), index, settings.labels_encoding)
    tables = [table for grid in grids if (table := find_table(grid, index, columns))]
    if len(tables) > 1:
        raise HalftoneError(f"{name} has several sheets that name images. Keep the corrections in one")
    if tables:
        return tables[0]
    if any(not _is_header(grid.rows[-1]) for grid in grids):
        example = f"paths such as {samples[0].name}" if samples else "paths"
        raise HalftoneError(f"{name} names none of the images. Its `file` column takes {example}")
    return None


def _is_header(row: Row) -> bool:
    cells = [cell for whole in row.cells for cell in re.split("[,;\t]", whole)]
    return any(plain(cell) in FILE_NAMES | LABEL_NAMES for cell in cells) and not any(
        map(has_image_suffix, cells)
    )


def _label_column(table: Table, file_column: str, source: Source) -> tuple[str | None, list[str]]:
    """The column that corrects the labels in use, and those that correct other columns of the data."""
    others = [column for column in table.columns if column != file_column]
    names = set(map(plain, others))
    if "split" in names and (
        answer := next((c for c in others if plain(c) in ("suggested", "predicted")), None)
    ):
        raise HalftoneError(
            f"{table.name} is a list of a model's answers, whose `label` column holds the old labels. Keep "
            f"the rows that you agree with, delete `label`, and rename `{answer}` to `label`"
        )
    in_use = source.label_columns if len(source.label_columns) == 1 else []
    own = [column for column in others if matching_column(column, in_use)]
    general = [column for column in others if plain(column) in ("label", "labels")]
    of_data = [c for c in others if not c.isdigit() and matching_column(c, list(source.columns))]
    for_others = [column for column in of_data if column not in own and column not in general]
    rest = [column for column in others if column not in for_others]
    found = own or general or [column for column in rest if plain(column) in LABEL_NAMES]
    if not found and for_others:
        return None, for_others
    if len(found := found or [c for c in rest if not c.isdigit() or table.values(c)] or rest[:1]) != 1:
        raise HalftoneError(f"{table.name} needs the columns `file` and `label`")
    # Beside `label`, the data's other columns are only there to be read.
    return found[0], for_others if own and not general else []


def _check_made_for_these_labels(name: str, header: str, corrections: Corrections, source: Source) -> None:
    """Rows under a header such as `label` were made for the column whose cells they would really change."""
    if len(source.label_columns) != 1:
        return
    given = {file: own[0].casefold() for file, own in corrections.items() if own and len(own) == 1}

    def changes(cells: dict[str, str]) -> int:
        cells = {file: tidy_label(cell).casefold() for file, cell in cells.items()}
        values = set(cells.values())
        return sum(label in values and cells.get(file) != label for file, label in given.items())

    [in_use] = source.label_columns
    # A header that is the column's own name settles a tie.
    needed = changes({s.name: TAG_SEPARATOR.join(s.labels) for s in source.samples})
    needed += plain(header) == plain(in_use)
    for column in source.columns if given else ():
        if column != in_use and not is_bookkeeping(column) and not may_name_groups(column):
            cells = dict(source.columns[column])
            if 2 * len(set(cells.values())) <= len(cells) and changes(cells) >= max(needed, len(given) / 2):
                raise HalftoneError(
                    f"{name} may have been made for column {column!r}, and the labels in use are those of "
                    f"{in_use!r}. Put the name of the column that it corrects in its header: `file,{column}` "
                    f"or `file,{in_use}`"
                )


def _label_the_unlabelled(source: Source, corrections: Corrections, multi_label: bool) -> None:
    for sample in source.unlabelled:
        if (labels := corrections.get(sample.name)) is not None:
            source.samples.append(
                replace(sample, tags=labels) if multi_label else replace(sample, label=labels[0])
            )
    source.unlabelled = [sample for sample in source.unlabelled if sample.name not in corrections]
    lines = source.findings.lines
    lines["unlabelled"] = [name for name in lines["unlabelled"] if name not in corrections]


class _Paths:
    """Finds the one image that a row names. No namesake stands in for a file that is gone."""

    def __init__(self, samples: list[Sample]) -> None:
        self._names = dict.fromkeys(sample.name for sample in samples)
        self._tops = {name.casefold().partition("/")[0] if "/" in name else "" for name in self._names}
        on_disk = (sample.content for sample in samples if isinstance(sample.content, OnDisk))
        self._root = next((f"/{content.root.name.casefold()}/" for content in on_disk), None)
        self._by_stem = defaultdict(list)
        for name in self._names:
            self._by_stem[_stem(name.casefold()).rpartition("/")[2]].append(name)

    def find(self, cell: str, where: str) -> str:
        if cell in self._names:
            return cell
        path = "/".join(part for part in re.split(r"[/\\]", cell) if part not in ("", "."))
        if path in self._names:
            return path
        path = path.casefold()
        namesakes = self._by_stem.get(_stem(path).rpartition("/")[2], [])
        spelled = {name: (name.casefold(), _stem(name.casefold())) for name in namesakes}
        found = [name for name, own in spelled.items() if path in own]
        if not found and self._root and self._root in f"/{path}":  # A path from outside the dataset's folder.
            found = [
                n for n, own in spelled.items() if f"/{path}".endswith(tuple(self._root + one for one in own))
            ]
        # The end of a path will do, unless it could be the whole path of a file that is gone.
        if not found and (path.partition("/")[0] if "/" in path else "") not in self._tops:
            found = [name for name, own in spelled.items() if any(one.endswith(f"/{path}") for one in own)]
        if len(found) != 1:
            fits = f"could be any of {some_of(found)}" if found else "is no image in use"
            raise HalftoneError(
                f"{where}: {cell!r} {fits}. Give its path as in metrics/audit/files.csv, or delete the row"
            )
        return found[0]


def _stem(path: str) -> str:
    return path.rpartition(".")[0] if has_image_suffix(path) else path


def apply_corrections(
    corrections: Corrections, samples: list[Sample], splits: Splits, findings: Findings
) -> Splits:
    """After splitting, so that no file changes split. Changes `samples` in place."""
    if not corrections:
        return splits
    before = {label for sample in samples for label in sample.labels}
    for row, sample in enumerate(samples):
        if (labels := corrections.get(sample.name)) is not None:
            samples[row] = (
                replace(sample, label=labels[0]) if sample.tags is None else replace(sample, tags=labels)
            )
    dropped = sum(labels is None for labels in corrections.values())
    findings.notes.append(f"Corrections relabel {len(corrections) - dropped:,} file(s) and drop {dropped:,}.")
    if new := sorted({label for labels in corrections.values() for label in labels or ()} - before):
        findings.notes.append(f"Corrections add the class(es) {some_of(new)}. Check their spelling.")
    return {
        split: [r for r in rows if corrections.get(samples[r].name, ()) is not None]
        for split, rows in splits.items()
    }
