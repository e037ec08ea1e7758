"""Reads the images that a layout describes. Nothing here guesses at the layout."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.data.layouts.annotations import (
    Annotation,
    Scope,
    in_one_spelling,
    join_tables,
    named_files,
    strongest_matches,
    table_annotations,
)
from halftone.data.layouts.inventory import Inventory, is_excluded
from halftone.data.packed import Split
from halftone.data.readers.names import UNLABELLED, split_named
from halftone.data.readers.samples import Findings, Sample, Source, some_of, tidy_label, without_extension
from halftone.data.sources.files import SourceFile
from halftone.data.tables.columns import FILE_NAMES, likeliest, matching_column
from halftone.data.tables.table import Row, Table

# Roboflow names the altered copies of one photo NAME_jpg.rf.HASH.jpg.
_COPY_MARK = ".rf."


def read_layout(parts: Sequence[Part], inventory: Inventory, task: str = "auto") -> Source:
    findings, annotations = Findings(), list[Annotation]()
    unmatched: dict[tuple[str, int], list[str]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: part.rest):
        scope = _scope(part, inventory)
        for annotation in annotations if part.rest else ():
            if annotation.labels or annotation.part.table or not part.unlabelled:
                scope.pop(annotation.file.name, None)
        if part.table:
            found, missing = table_annotations(part, inventory, scope)
            for where, line in missing.items():
                unmatched[where].append(line)
        else:
            found = [_folder_annotation(file, label, part, inventory) for file, label in scope.values()]
        annotations += join_tables(found, part, inventory, scope, findings) if part.join else found
    # A row is missing only if no part that reads its table found its file.
    readers = Counter(part.table for part in parts)
    findings.lines["rows_without_files"] += (
        lines[0] for (table, _), lines in unmatched.items() if len(lines) == readers[table]
    )
    annotations = strongest_matches(in_one_spelling(annotations, findings), findings)
    untagged = inventory.untagged.among({label for annotation in annotations for label in annotation.labels})
    waiting = [
        annotation
        for annotation in annotations
        if annotation.is_blank or untagged.intersection(annotation.labels)
    ]
    waiting += _without_rows(annotations, parts, inventory, findings)
    samples = _samples(_without(untagged, annotations), task, findings)
    source = Source("; ".join(dict.fromkeys(map(_in_words, parts))), samples, findings=findings)
    source.unlabelled = _unlabelled(waiting, samples, parts, inventory)
    source.class_names = _class_names(parts, inventory, {label for s in source.samples for label in s.labels})
    return source


def _folder_annotation(file: SourceFile, label: str, part: Part, inventory: Inventory) -> Annotation:
    split = inventory.root.split_along(file.parts[:-1], label) if part.split == "folders" else part.split
    return Annotation(file, (label,) if label else (), split, part)


def _without_rows(
    annotations: list[Annotation], parts: Sequence[Part], inventory: Inventory, findings: Findings
) -> list[Annotation]:
    """The images that a table of labels could name, and does not. Other tables may give their groups."""
    known = {annotation.file.name for annotation in annotations if annotation.labels or annotation.part.table}
    found: list[Annotation] = []
    for part in parts:
        scope = _scope(part, inventory) if part.label_column else {}
        if files := [file for name, (file, _) in scope.items() if name not in known]:
            blank = [
                Annotation(file, (), inventory.root.split_along(file.parts[:-1]), part) for file in files
            ]
            found += join_tables(blank, part, inventory, scope, findings) if part.join else blank
            known.update(file.name for file in files)
    names = (annotation.file.name for annotation in found)
    findings.lines["files_without_rows"] += (name for name in names if name not in inventory.untagged_folders)
    return found


def _without(untagged: set[str], annotations: list[Annotation]) -> list[Annotation]:
    kept = []
    for annotation in annotations:
        if untagged.isdisjoint(annotation.labels):
            kept.append(annotation)
        elif labels := tuple(label for label in annotation.labels if label not in untagged):
            kept.append(replace(annotation, labels=labels))
    return kept


def _unlabelled(
    waiting: list[Annotation], samples: list[Sample], parts: Sequence[Part], inventory: Inventory
) -> list[Sample]:
    """The images that a row or a folder calls unlabelled, and that nothing else labels."""
    patterns = [pattern for part in parts for pattern in part.exclude]
    found = {
        file.name: Sample(file.name, "", file.content, inventory.root.split_along(file.parts[:-1]))
        for file in inventory.images
        if file.name in inventory.untagged_folders and not is_excluded(file.name, patterns)
    }
    found |= {c.file.name: Sample(c.file.name, "", c.file.content, c.split, group=c.group) for c in waiting}
    labelled = {sample.name for sample in samples}
    return [sample for name, sample in sorted(found.items()) if name not in labelled]


def _scope(part: Part, inventory: Inventory) -> Scope:
    steps = part.images.split("/") if part.images else []
    level = steps.index("*") if "*" in steps else len(steps)
    folders = [inventory.root]
    for step in steps:
        folders = [inner for outer in folders for name, inner in outer.folders.items() if step in ("*", name)]
    if not folders:
        raise HalftoneError(f"layout: the dataset has no folder {part.images} with images in it")

    def label_of(file: SourceFile) -> str:
        if part.unlabelled:
            return UNLABELLED
        if part.label_pattern and inventory.untagged_folders.get(file.name, ())[len(steps) :]:
            return ""
        if part.label_pattern:
            found = re.search(part.label_pattern, file.parts[-1])
            return tidy_label(found[1] or "") if found else ""
        return (tidy_label(file.parts[level]) or file.parts[level]) if level < len(file.parts) - 1 else ""

    files = (file for folder in folders for file in folder.all_images())
    return {file.name: (file, label_of(file)) for file in files if not is_excluded(file.name, part.exclude)}


def _samples(annotations: list[Annotation], task: str, findings: Findings) -> list[Sample]:
    several = next((annotation for annotation in annotations if len(annotation.labels) > 1), None)
    if several and task == "single_label":
        raise HalftoneError(
            f"data.task is single_label, but {several.where} has the labels {some_of(list(several.labels))}"
        )
    if task == "multi_label" or several:
        return _multi_label_samples(annotations)
    if none := [c.where for c in annotations if c.part.label_column and not c.labels and not c.is_blank]:
        findings.notes.append(
            f"Left out {len(none):,} row(s) to which no class applies, which data.task=multi_label would "
            f"keep: {some_of(none, 3)}."
        )
    labelled = [annotation for annotation in annotations if annotation.labels]
    distinct = {
        (annotation.file.name, annotation.labels, annotation.split): annotation for annotation in labelled
    }
    if repeats := len(labelled) - len(distinct):
        findings.notes.append(f"Left out {repeats:,} row(s) that repeat another's file and label.")
    return _in_order([(annotation, annotation.labels[0], None) for annotation in distinct.values()])


def _multi_label_samples(annotations: list[Annotation]) -> list[Sample]:
    """An image may have a row for each label. A row that has none says that none applies."""
    tags: dict[tuple[str, Split | None], tuple[Annotation, set[str]]] = {}
    for annotation in annotations:
        if annotation.labels or annotation.part.label_column:
            tags.setdefault((annotation.file.name, annotation.split), (annotation, set()))[1].update(
                annotation.labels
            )
    return _in_order([(annotation, "", tuple(sorted(labels))) for annotation, labels in tags.values()])


def _in_order(entries: list[tuple[Annotation, str, tuple[str, ...] | None]]) -> list[Sample]:
    """In the order of the files, so that sorting a table changes nothing."""
    if any(annotation.part.table for annotation, _, _ in entries):
        entries.sort(key=lambda entry: (entry[0].file.parts, entry[1]))
    else:  # a folder's own images come before those of its folders
        entries.sort(key=lambda entry: (entry[0].file.parts[:-1], entry[0].file.name))
    keys = [_key(annotation, label) for annotation, label, _ in entries]
    originals = [(label, annotation.file.parts[-1].partition(_COPY_MARK)) for annotation, label, _ in entries]
    uses, copies = Counter(keys), Counter((label, name) for label, (name, mark, _) in originals if mark)
    return [
        Sample(
            annotation.file.name,
            label,
            annotation.file.content,
            annotation.split,
            key if uses[key] == 1 or not annotation.part.table else None,
            annotation.group or (f"{label}/{original}" if copies[label, original] > 1 else None),
            tags=tags,
        )
        for (annotation, label, tags), key, (_, (original, _, _)) in zip(
            entries, keys, originals, strict=True
        )
    ]


def _key(annotation: Annotation, label: str) -> str:
    """Its path as if it lay in a class folder, so that splitting by name gives the same in every layout."""
    parts, steps = annotation.file.parts, annotation.part.images.split("/") if annotation.part.images else []
    if annotation.part.table or annotation.part.label_pattern:
        below = parts[parts.index(label) + 1 :] if label in parts[:-1] else parts[-1:]
    else:
        below = parts[(steps.index("*") if "*" in steps else len(steps)) + 1 :]
    return without_extension("/".join([label, *below]))


def _class_names(parts: Sequence[Part], inventory: Inventory, labels: set[str]) -> dict[str, str]:
    for name in {part.class_names for part in parts if part.class_names}:
        names = listed_names(inventory.catalog.text(inventory.catalog.find(name, "layout: class_names")[0]))
        if (first := first_number(labels, len(names))) is None:
            raise HalftoneError(
                f"layout: the {len(names)} lines of {name} do not fit the labels {some_of(sorted(labels))}"
            )
        return {str(number): label for number, label in enumerate(names, first)}
    return {}


def listed_names(text: str) -> list[str]:
    return list(map(tidy_label, text.strip().splitlines()))


def first_number(labels: set[str], count: int) -> int | None:
    """Whether the labels count `count` names from 0 or from 1. None where neither fits, or both do."""
    fits = [first for first in (0, 1) if labels <= set(map(str, range(first, first + count)))]
    return fits[0] if len(fits) == 1 else None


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


class TableCells(Mapping[str, Mapping[str, str]]):
    """Each column of the dataset's tables, as cells by image. Lazy, since a table may have thousands."""

    def __init__(self, inventory: Inventory, parts: list[Part]) -> None:
        self._inventory = inventory
        self._parts = {inventory.catalog.only(p.table, "layout: table"): p for p in parts if p.table}
        self._rows: dict[Table, dict[str, Row]] = {}

    @cached_property
    def _tables(self) -> dict[str, list[Table]]:
        tables: dict[str, list[Table]] = {}
        for table in dict.fromkeys([*self._parts, *self._inventory.catalog.tables]):
            for column in table.columns:
                if column not in table.file_columns:
                    tables.setdefault(matching_column(column, list(tables)) or column, []).append(table)
        return tables

    def __getitem__(self, column: str) -> dict[str, str]:
        return {
            name: table.value(row, header)
            for table in reversed(self._tables[column])
            if (header := matching_column(column, table.columns))
            for name, row in self._rows_of(table).items()
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def _rows_of(self, table: Table) -> dict[str, Row]:
        if table not in self._rows:
            part = self._parts.get(table) or Part(split=split_named(table.base_name))
            column = matching_column(part.file_column or "", table.columns)
            part = part.changed(file_column=column or likeliest(table.file_columns, FILE_NAMES)[0])
            self._rows[table] = {file.name: row for row, file in named_files(table, part, self._inventory)}
        return self._rows[table]
