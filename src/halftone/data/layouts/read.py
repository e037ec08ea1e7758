"""Reads the images that a layout describes. Nothing here guesses at the layout.

Each folder and each table row becomes an annotation of one file. Those about the same file are reconciled,
and the rest become samples.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.data.layouts.inventory import Inventory, is_excluded
from halftone.data.packed import Split
from halftone.data.readers.names import column_splits, split_named
from halftone.data.readers.samples import UNLABELLED, Sample, Source, some_of, tidy_label, without_extension
from halftone.data.sources.files import SourceFile
from halftone.data.tables.cells import label_reader
from halftone.data.tables.columns import FILE_NAMES, as_list, likeliest, matching_column
from halftone.data.tables.table import Row, Table

# Roboflow names the altered copies of one photo NAME_jpg.rf.HASH.jpg.
_COPY_MARK = ".rf."

# A part's images by name, each with the label that its folder or its name gives it, if any.
Scope = dict[str, tuple[SourceFile, str]]


@dataclass(slots=True)
class Annotation:
    """What one row, or one folder, says of a file."""

    file: SourceFile
    labels: tuple[str, ...]
    split: Split | None
    part: Part
    group: str | None = None
    where: str = ""
    strength: tuple[int, int] = (0, 0)  # how surely its row names the file, as in `Match`
    # Its label cell is empty, unlike a row of zeros or `[]`, which say that no class applies.
    is_blank: bool = False

    def unlabelled(self) -> Sample:
        return Sample(self.file.name, "", self.file.content, self.split, group=self.group)


def read_layout(parts: Sequence[Part], inventory: Inventory, task: str = "auto") -> Source:
    source = Source("; ".join(dict.fromkeys(map(_in_words, parts))), [])
    notes, lines = source.findings.notes, source.findings.lines
    entries, missing = _annotate(parts, inventory, notes)
    _unify_spelling(entries, notes)
    entries = _strongest(entries, missing)
    lines["rows_without_files"] += missing
    rowless = _without_rows(entries, parts, inventory, notes)
    names = (entry.file.name for entry in rowless)
    lines["files_without_rows"] += (name for name in names if name not in inventory.untagged_folders)

    untagged = inventory.untagged.among({label for entry in entries for label in entry.labels})
    waiting = [entry for entry in entries if entry.is_blank or untagged.intersection(entry.labels)]
    entries = [entry for entry in entries if not (entry.labels and untagged.issuperset(entry.labels))]
    for entry in entries:
        entry.labels = tuple(label for label in entry.labels if label not in untagged)
    source.samples = _samples(entries, task, notes)

    excluded = [pattern for part in parts for pattern in part.exclude]
    unlabelled = {
        file.name: Sample(file.name, "", file.content, inventory.split_of(file.name))
        for file in inventory.images
        if file.name in inventory.untagged_folders and not is_excluded(file.name, excluded)
    } | {entry.file.name: entry.unlabelled() for entry in waiting + rowless}
    labelled = {sample.name for sample in source.samples}
    source.unlabelled = [unlabelled[name] for name in sorted(unlabelled.keys() - labelled)]
    if name := next((part.class_names for part in parts if part.class_names), None):
        listed = inventory.catalog.lines(inventory.catalog.find(name, "layout: class_names")[0])
        source.class_names = numbered_names(source.classes, listed)
        if not source.class_names:
            labels = some_of(sorted(source.classes))
            raise HalftoneError(f"layout: the {len(listed)} lines of {name} do not fit the labels {labels}")
    return source


def numbered_names(labels: set[str], names: list[str]) -> dict[str, str]:
    """The names by their numbers, from 0 or from 1. Empty where the labels fit neither, or both."""
    numberings = ({str(number): name for number, name in enumerate(names, first)} for first in (0, 1))
    fitting = [numbering for numbering in numberings if labels <= numbering.keys()]
    return fitting[0] if len(fitting) == 1 else {}


def _annotate(
    parts: Sequence[Part], inventory: Inventory, notes: list[str]
) -> tuple[list[Annotation], list[str]]:
    """What the parts say of the files, and the rows that name no file."""
    entries = list[Annotation]()
    unmatched: dict[tuple[str | None, int], list[str]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: part.rest):
        scope = _scope(part, inventory)
        for entry in entries if part.rest else ():
            if entry.labels or entry.part.table or not part.unlabelled:
                scope.pop(entry.file.name, None)
        found, missing = _from_table(part, inventory, scope) if part.table else ([], {})
        for line, text in missing.items():
            unmatched[part.table, line].append(text)
        for file, label in () if part.table else scope.values():
            split = inventory.split_of(file.name, label) if part.split == "folders" else part.split
            found.append(Annotation(file, (label,) if label else (), split, part))
        entries += _joined(found, part, inventory, scope, notes)
    # A row is missing only if no part that reads its table found its file.
    readers = Counter(part.table for part in parts)
    return entries, [texts[0] for (table, _), texts in unmatched.items() if len(texts) == readers[table]]


def _scope(part: Part, inventory: Inventory) -> Scope:
    if not (folders := inventory.root.matching(part.images)):
        raise HalftoneError(f"layout: the dataset has no folder {part.images} with images in it")
    level = _class_level(part)

    def label_of(file: SourceFile) -> str:
        if part.unlabelled:
            return UNLABELLED
        if not part.label_pattern:
            return (tidy_label(file.parts[level]) or file.parts[level]) if level < len(file.folders) else ""
        is_untagged = len(inventory.untagged_folders.get(file.name, ())) > len(folders[0].parts)
        found = None if is_untagged else re.search(part.label_pattern, file.parts[-1])
        return tidy_label(found[1] or "") if found else ""

    files = (file for folder in folders for file in folder.all_images())
    return {file.name: (file, label_of(file)) for file in files if not is_excluded(file.name, part.exclude)}


def _class_level(part: Part) -> int:
    """How many folders lie above the class folders."""
    return [*filter(None, part.images.split("/")), "*"].index("*")


def _from_table(part: Part, inventory: Inventory, scope: Scope) -> tuple[list[Annotation], dict[int, str]]:
    """The annotations of files in `scope`, and by its line, each row that names none of them."""
    table = inventory.table_of(part)
    file_column, split_column, group_column = (
        table.require(f"layout: {key}", name) if (name := getattr(part, key)) else None
        for key in ("file_column", "split_column", "group_column")
    )
    file_column = file_column or table.file_column()
    label_columns = [table.require("layout: label_column", name) for name in as_list(part.label_column)]
    labels_of = label_reader(table, label_columns, part.label_separator, inventory.settings.uncertain)
    splits = column_splits(split_column, table.values(split_column)) if split_column else {}
    entries, missing, in_scope = [], {}, f"in {part.images} without {part.exclude}, {part.rest}"
    for row in table.rows:
        cell = table.value(row, file_column)
        where, match = table.where(row), inventory.index.match(cell)
        files = match and inventory.index.narrowed(match.files, in_scope, lambda f: [f.name in scope], True)
        if not match or not files:
            missing[row.line] = f"{where}: {cell or '(no file name)'}"
            continue
        labels = labels_of(row)
        if (value := table.value(row, split_column)) and value not in splits:
            raise HalftoneError(f"{where}: {value!r} in column {split_column!r} is not train, val or test")
        split = splits[value] if value else None if part.split == "folders" else part.split
        label = labels[0] if len(labels) == 1 else ""
        file, *others = files = inventory.likeliest(files, cell, table, row, split, label)
        if others:
            raise HalftoneError(
                f"{where}: {cell!r} could be any of {some_of([file.name for file in files])}. "
                f"Give the folder and the extension in that column, or leave some out with data.exclude"
            )
        if not label_columns and (label := scope[file.name][1]):
            labels = (label,)
        if split is None and part.split == "folders":
            split = inventory.split_of(file.name, label)
        group = table.value(row, group_column) or None
        is_blank = len(label_columns) == 1 and not table.value(row, label_columns[0])
        strength = (match.depth, match.likeness)
        entries.append(Annotation(file, labels, split, part, group, f"{where}: {cell}", strength, is_blank))
    return entries, missing


def _by_file(entries: Iterable[Annotation]) -> defaultdict[str, list[Annotation]]:
    found = defaultdict(list)
    for entry in entries:
        found[entry.file.name].append(entry)
    return found


def _joined(
    entries: list[Annotation], part: Part, inventory: Inventory, scope: Scope, notes: list[str]
) -> list[Annotation]:
    """The part's annotations, with the splits and groups that its joined tables give the same files."""
    if not part.join:
        return entries
    joined = defaultdict[str, list[Annotation]](list)
    for join in part.join:
        found, _ = _from_table(Part(images=part.images, **join.model_dump()), inventory, scope)
        for name, rows in _by_file(found).items():
            strength = max(row.strength for row in rows)
            joined[name] += (row for row in rows if row.strength == strength)
    for entry in entries:
        rows = [entry, *joined[entry.file.name]]
        with_split = [row for row in rows if row.split]
        # A list or a folder of training images may include those that another table holds out.
        binding = [row for row in with_split if row.split != "train" or row.part.split_column]
        for key, found in (("split", binding or with_split), ("group", [row for row in rows if row.group])):
            for other in found:
                if (value := getattr(other, key)) != (first := getattr(found[0], key)):
                    raise HalftoneError(
                        f"{entry.file.name} has the {key} {first!r} by {found[0].where or 'its folder'}, and "
                        f"{value!r} by {other.where}. Fix one, or name its table in data.exclude"
                    )
                setattr(entry, key, value)
    tables = [join.table for join in part.join if join.split or join.split_column]
    if tables and (unlisted := sum(entry.split is None for entry in entries if entry.labels)):
        notes.append(
            f"{unlisted:,} image(s) have no split in {some_of(tables)}, and join the training images."
        )
    return entries


def _unify_spelling(entries: list[Annotation], notes: list[str]) -> None:
    """`Cat` typed into a table is the class `cat`. `A` and `a` stay apart, and so do two folders."""
    uses = Counter((label, not entry.part.label_column) for entry in entries for label in entry.labels)
    ranked = [label for label, _ in sorted(uses, key=lambda use: (use[1], uses[use], use[0]))]
    usual = {label.casefold(): label for label in ranked if sum(map(str.isalpha, label)) > 2}
    typed = {label: usual.get(label.casefold(), label) for label in ranked if (label, True) not in uses}
    if changes := [f"{old!r} is {new!r}" for old, new in typed.items() if old != new]:
        notes.append(f"Labels that differ only in letter case are one class: {some_of(changes)}.")
        for entry in entries:
            entry.labels = tuple(dict.fromkeys(typed.get(label, label) for label in entry.labels))


def _strongest(entries: list[Annotation], missing: list[str]) -> list[Annotation]:
    """Where one row names a file exactly, a row that only resembles its name is about a missing file."""
    kept = []
    for rows in _by_file(entries).values():
        best, by_part = max(rows, key=lambda row: row.strength), defaultdict(list)
        for row in rows:
            if row.strength == best.strength or row.part is not best.part:
                by_part[id(row.part)].append(row)
            else:
                missing.append(row.where)
        kept += _reconciled(list(by_part.values()))
    return kept


def _reconciled(by_part: list[list[Annotation]]) -> list[Annotation]:
    """For one file. Parts that agree on it count once, as labels.csv and train.csv often do."""
    kept: list[list[Annotation]] = []
    for rows in sorted(by_part, key=lambda rows: (not rows[0].labels, rows[0].split is None)):
        earlier = next((other for other in kept if rows[0].split in (None, other[0].split)), None)
        if earlier is None:
            kept.append(rows)
        elif rows[0].labels and {frozenset(r.labels) for r in rows} != {frozenset(r.labels) for r in earlier}:
            parts = (earlier[0].part, rows[0].part)
            first, second = (part.table or f"the folder {part.images or '.'}" for part in parts)
            raise HalftoneError(
                f"{first} and {second} give {rows[0].file.name} different labels. Set data.labels_file to "
                f"the one to use, or leave one out with data.exclude"
            )
    return [row for rows in kept for row in rows]


def _without_rows(
    entries: list[Annotation], parts: Sequence[Part], inventory: Inventory, notes: list[str]
) -> list[Annotation]:
    """The images that a table of labels could name, and does not. Other tables may give their groups."""
    known, found = {entry.file.name for entry in entries if entry.labels or entry.part.table}, []
    for part in parts:
        scope = _scope(part, inventory) if part.label_column else {}
        if names := [name for name in scope if name not in known]:
            blank = [Annotation(scope[name][0], (), inventory.split_of(name), part) for name in names]
            found += _joined(blank, part, inventory, scope, notes)
            known.update(names)
    return found


def _samples(entries: list[Annotation], task: str, notes: list[str]) -> list[Sample]:
    several = next((entry for entry in entries if len(entry.labels) > 1), None)
    if several and task == "single_label":
        raise HalftoneError(
            f"data.task is single_label, but {several.where} has the labels {some_of(list(several.labels))}"
        )
    if task == "multi_label" or several:
        # An image may have a row for each label. A row that has none says that none applies.
        merged: dict[tuple[str, Split | None], Annotation] = {}
        for entry in entries:
            if entry.labels or entry.part.label_column:
                first = merged.setdefault((entry.file.name, entry.split), entry)
                first.labels = tuple(sorted({*first.labels, *entry.labels}))
        return _in_order(list(merged.values()), multi_label=True)
    if none := [e.where for e in entries if e.part.label_column and not e.labels and not e.is_blank]:
        notes.append(
            f"Left out {len(none):,} row(s) to which no class applies, which data.task=multi_label would "
            f"keep: {some_of(none, 3)}."
        )
    labelled = [entry for entry in entries if entry.labels]
    distinct = {(entry.file.name, entry.labels, entry.split): entry for entry in labelled}
    if repeats := len(labelled) - len(distinct):
        notes.append(f"Left out {repeats:,} row(s) that repeat another's file and label.")
    return _in_order(list(distinct.values()), multi_label=False)


def _in_order(entries: list[Annotation], multi_label: bool) -> list[Sample]:
    """In the order of the files, so that sorting a table changes nothing."""
    if any(entry.part.table for entry in entries):
        entries.sort(key=lambda entry: (entry.file.parts, () if multi_label else entry.labels))
    else:  # a folder's own images come before those of its folders
        entries.sort(key=lambda entry: (entry.file.folders, entry.file.name))
    samples = [entry.unlabelled().with_labels(entry.labels, multi_label) for entry in entries]
    keys = [_key(entry, sample.label) for entry, sample in zip(entries, samples, strict=True)]
    uses = Counter(keys)
    copies = Counter(_original(s) for s in samples if _COPY_MARK in s.name.rpartition("/")[2])
    for sample, entry, key in zip(samples, entries, keys, strict=True):
        sample.key = None if uses[key] > 1 and entry.part.table else key
        if not sample.group and copies[_original(sample)] > 1:
            sample.group = _original(sample)
    return samples


def _original(sample: Sample) -> str:
    return f"{sample.label}/{sample.name.rpartition('/')[2].partition(_COPY_MARK)[0]}"


def _key(entry: Annotation, label: str) -> str:
    """Its path as if it lay in a class folder, so that splitting by name gives the same in every layout."""
    parts = entry.file.parts
    if entry.part.table or entry.part.label_pattern:
        below = parts[parts.index(label) + 1 :] if label in parts[:-1] else parts[-1:]
    else:
        below = parts[_class_level(entry.part) + 1 :]
    return without_extension("/".join([label, *below]))


def _in_words(part: Part) -> str:
    if part.unlabelled:
        return "unlabelled images"
    if isinstance(part.label_column, list):
        labels = f"columns {some_of(list(map(repr, part.label_column)))} of {part.table}"
    elif part.label_column:
        labels = f"column {part.label_column!r} of {part.table}"
    else:
        labels = "file names" if part.label_pattern else "class folders"
        labels += f" in {part.images}" if part.images else ""
        labels += f", as listed in {part.table}" if part.table else ""
    phrases = [
        (part.file_column, f"files in column {part.file_column!r}"),
        (part.split_column, f"splits from column {part.split_column!r}"),
        (part.split, "splits from the folders" if part.split == "folders" else f"as {part.split}"),
    ]
    for join in part.join:
        phrases.append((join.split or join.split_column, f"splits from {join.table}"))
        phrases.append((join.group_column, f"groups from {join.table}"))
    details = [phrase for setting, phrase in phrases if setting]
    return f"{labels} ({', '.join(details)})" if details else labels


def table_columns(parts: list[Part], inventory: Inventory) -> dict[str, Callable[[], dict[str, str]]]:
    """For each column of the dataset's tables, a function that gives its cells by image."""
    part_of = {inventory.table_of(part): part for part in parts if part.table}

    @cache
    def rows_of(table: Table) -> dict[str, Row]:
        part = part_of.get(table) or Part(split=split_named(table.base_name))
        column = table.find(part.file_column) or likeliest(table.file_columns, FILE_NAMES)[0]
        return {file.name: row for row, file in inventory.named_files(table, column, part.split)}

    def cells(places: list[tuple[Table, str]]) -> dict[str, str]:
        return {name: t.value(row, column) for t, column in places[::-1] for name, row in rows_of(t).items()}

    columns: dict[str, list[tuple[Table, str]]] = {}
    for table in dict.fromkeys([*part_of, *inventory.catalog.tables]):
        for column in table.columns:
            if column not in table.file_columns:
                name = matching_column(column, list(columns)) or column
                columns.setdefault(name, []).append((table, column))
    return {column: partial(cells, places) for column, places in columns.items()}
