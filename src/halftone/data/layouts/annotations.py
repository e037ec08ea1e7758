"""What tables' rows say about the images, and how several rows about one image are combined."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from halftone.config.layout import Join, Part
from halftone.core.errors import HalftoneError
from halftone.core.params import unknown_choice
from halftone.data.layouts.inventory import Inventory
from halftone.data.packed import Split
from halftone.data.readers.names import UNLABELLED, column_splits, split_named
from halftone.data.readers.samples import Findings, some_of, tidy_label, without_extension
from halftone.data.sources.files import SourceFile
from halftone.data.tables.cells import Flags, is_nested, labels_in
from halftone.data.tables.columns import FILE_NAMES, as_list, matching_column, named_column, only_column
from halftone.data.tables.file_index import Likeness
from halftone.data.tables.table import Row, Table

# A part's images by name, each with the label that its place or name gives it, if any.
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
    strength: tuple[int, Likeness] = (0, Likeness.NAME)
    # Its label cell is empty, unlike a row of zeros or `[]`, which say that no class applies.
    is_blank: bool = False


def table_annotations(
    part: Part, inventory: Inventory, scope: Scope
) -> tuple[list[Annotation], dict[tuple[str, int], str]]:
    """The annotations on files in `scope`, and a line for each row that names none of them."""
    assert part.table is not None
    table = inventory.catalog.only(part.table, "layout: table")

    def column(key: str) -> Any:
        name = getattr(part, key)
        return name and named_column(f"layout: {key}", name, table.columns, table.name)

    file_column = column("file_column") or only_column(
        "file_column", table.file_columns, FILE_NAMES, table.name
    )
    label_columns = [
        named_column("layout: label_column", name, table.columns, table.name)
        for name in as_list(part.label_column)
    ]
    labels_of = label_reader(table, label_columns, part.label_separator, inventory.uncertain)
    split_of, group_column = _split_reader(table, column("split_column")), column("group_column")
    annotations, missing, in_scope = [], {}, f"in {part.images} without {part.exclude}, {part.rest}"
    for row in table.rows:
        cell = table.value(row, file_column)
        where, match = f"{table.name} line {row.line}", inventory.index.match(cell)
        files = match and inventory.index.narrowed(match.files, in_scope, lambda f: [f.name in scope], True)
        if not match or not files:
            missing[part.table, row.line] = f"{where}: {cell or '(no file name)'}"
            continue
        labels = labels_of(row)
        split = split_of(row) or (None if part.split == "folders" else part.split)
        label = labels[0] if len(labels) == 1 else ""
        file, *others = _narrowed(files, inventory, cell, table, row, split, label)
        if others:
            raise HalftoneError(
                f"{where}: {cell!r} could be any of {some_of([other.name for other in (file, *others)])}. "
                f"Give the folder and the extension in that column, or leave some out with data.exclude"
            )
        if not label_columns and (label := scope[file.name][1]):
            labels = (label,)
        if split is None and part.split == "folders":
            split = inventory.root.split_along(file.parts[:-1], label)
        group = table.value(row, group_column) if group_column else ""
        is_blank = len(label_columns) == 1 and not table.value(row, label_columns[0])
        annotations.append(
            Annotation(file, labels, split, part, group or None, f"{where}: {cell}", match.strength, is_blank)
        )
    return annotations, missing


def named_files(table: Table, part: Part, inventory: Inventory) -> Iterator[tuple[Row, SourceFile]]:
    """Each row that names a file, with the likeliest of the files of that name."""
    for row in table.rows:
        if match := inventory.index.match(cell := table.value(row, part.file_column or "")):
            yield row, _narrowed(match.files, inventory, cell, table, row, part.split, "")[0]


def label_reader(
    table: Table, columns: list[str], separator: str | None, uncertain: str
) -> Callable[[Row], tuple[str, ...]]:
    """From a row to its labels: the one column's, or the names of the columns that say yes."""
    if len(columns) < 2:
        return lambda row: _named(table, row, columns[0], separator) if columns else ()

    def cells(row: Row) -> list[str]:
        return [table.value(row, column) for column in columns]

    flags = Flags(list(map(tidy_label, columns)), list(map(cells, table.rows)), uncertain)

    def flagged(row: Row) -> tuple[str, ...]:
        labels = flags.labels(cells(row), f"{table.name} line {row.line}")
        return (UNLABELLED,) if labels is None else labels

    return flagged


def _named(table: Table, row: Row, column: str, separator: str | None) -> tuple[str, ...]:
    if is_nested(cell := table.value(row, column)):
        raise HalftoneError(
            f"{table.name} line {row.line}: column {column!r} holds nested values, which are no labels. "
            f"Export the labels as CSV, with a column for the file and one for its label"
        )
    if "\n" in cell and separator != "\n":
        raise HalftoneError(
            f"{table.name} line {row.line}: the label runs over several lines. Is a quote left open above it?"
        )
    return labels_in(cell, separator)


def _split_reader(table: Table, column: str | None) -> Callable[[Row], Split | None]:
    splits = column_splits(column, table.values(column)) if column else {}

    def split_of(row: Row) -> Split | None:
        if column and (value := table.value(row, column)):
            if value not in splits:
                raise HalftoneError(
                    f"{table.name} line {row.line}: {value!r} in column {column!r} is not train, val or test"
                )
            return splits[value]
        return None

    return split_of


def _narrowed(
    files: list[SourceFile],
    inventory: Inventory,
    cell: str,
    table: Table,
    row: Row,
    split: str | None,
    label: str,
) -> list[SourceFile]:
    """Of files with the same name, those that the table's place, the split or the row's cells point to."""
    if len(files) == 1:
        return files
    folder, path = table.name[: table.name.rfind("/") + 1], cell.replace("\\", "/")
    traits: tuple[tuple[str, Any, object], ...] = (
        (f"under {folder}", lambda file: [file.name.startswith(folder)], True),
        ("split", lambda file: [inventory.root.split_along(file.parts[:-1]) or ""], split),
        ("path", lambda file: [file.name, without_extension(file.name)], folder + path),
        ("tagged", lambda file: [file.name not in inventory.untagged_folders], True),
        ("folders", lambda file: file.parts[:-1], label),
        ("name", lambda file: [file.parts[-1]], path.rpartition("/")[2]),
    )
    for trait, of, wanted in traits:
        if len(files) > 1:
            files = inventory.index.narrowed(files, trait, of, wanted) or files
    # Another cell, such as a patient's number, may name the folder. Two that differ settle nothing.
    others = set(row.cells) - {cell}
    found = [inventory.index.narrowed(files, "folders", lambda f: f.parts[:-1], other) for other in others]
    single = {matches[0].name: matches for matches in found if len(matches) == 1}
    return single.popitem()[1] if len(single) == 1 else files


def join_tables(
    annotations: list[Annotation], part: Part, inventory: Inventory, scope: Scope, findings: Findings
) -> list[Annotation]:
    """The part's annotations, with what its joined tables say of the same files."""
    said: dict[str, list[Annotation]] = {}
    for join in part.join:
        found, _ = table_annotations(Part(images=part.images, **join.model_dump()), inventory, scope)
        strongest = {
            annotation.file.name: annotation.strength
            for annotation in sorted(found, key=lambda c: c.strength)
        }
        for annotation in found:
            if annotation.strength == strongest[annotation.file.name]:
                said.setdefault(annotation.file.name, []).append(annotation)
    joined = [_with(annotation, said.get(annotation.file.name, [])) for annotation in annotations]
    unlisted = [
        annotation.file.name for annotation in joined if annotation.split is None and annotation.labels
    ]
    if unlisted and (tables := [join.table for join in part.join if join.split or join.split_column]):
        findings.notes.append(
            f"{len(unlisted):,} image(s) have no split in {some_of(tables)}, and join the training images."
        )
    return joined


def _with(annotation: Annotation, others: Sequence[Annotation]) -> Annotation:
    if not others:
        return annotation
    with_split = [entry for entry in (annotation, *others) if entry.split]
    # A list or a folder of training images may include those that another table holds out.
    binding = [
        entry for entry in with_split if entry.split != "train" or entry.part.split_column
    ] or with_split
    grouped = [entry for entry in (annotation, *others) if entry.group]
    for what, found in (("split", binding), ("group", grouped)):
        for other in (entry for entry in found if getattr(entry, what) != getattr(found[0], what)):
            first, second = (entry.where or "its folder" for entry in (found[0], other))
            raise HalftoneError(
                f"{annotation.file.name} has the {what} {getattr(found[0], what)!r} by {first}, and "
                f"{getattr(other, what)!r} by {second}. Fix one, or name its table in data.exclude"
            )
    return replace(
        annotation, split=binding[0].split if binding else None, group=grouped[0].group if grouped else None
    )


def with_groups(parts: list[Part], column: str | None, inventory: Inventory) -> list[Part]:
    """Gives data.group_column to each part: from its own table, or else from the tables that have it."""
    if not column:
        return parts
    catalog = inventory.catalog
    part_tables = [catalog.only(part.table, "layout: table") if part.table else None for part in parts]
    tables = list(dict.fromkeys([*filter(None, part_tables), *catalog.tables]))
    if not tables:
        raise HalftoneError("data.group_column is set, but no CSV or other table names any of the images")
    having = {table: name for table in tables if (name := matching_column(column, table.columns))}
    if not having and not all(part.group_column for part in parts):
        names = list(dict.fromkeys(name for table in tables for name in table.columns))
        raise HalftoneError(
            f"data.group_column: in {some_of([table.name for table in tables])}, "
            f"{unknown_choice('column', column, names[:50])}"
        )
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
            grouped.append(part.changed(join=[*part.join, *joins]))
    return grouped


def in_one_spelling(annotations: list[Annotation], findings: Findings) -> list[Annotation]:
    """`Cat` typed into a table is the class `cat`. `A` and `a` stay apart, and so do two folders."""
    uses = Counter(
        (label, not annotation.part.label_column) for annotation in annotations for label in annotation.labels
    )
    ranked = sorted(uses, key=lambda use: (use[1], uses[use], use[0]))
    usual = {label.casefold(): label for label, _ in ranked if sum(map(str.isalpha, label)) > 2}
    kept = {label for label, is_folder in uses if is_folder}
    changes = {
        label: new
        for label, _ in ranked
        if label not in kept and (new := usual.get(label.casefold(), label)) != label
    }
    if not changes:
        return annotations
    findings.notes.append(
        f"Labels that differ only in letter case are one class: "
        f"{some_of([f'{old!r} is {new!r}' for old, new in changes.items()])}."
    )
    return [
        replace(c, labels=tuple(dict.fromkeys(changes.get(name, name) for name in c.labels)))
        for c in annotations
    ]


def strongest_matches(annotations: list[Annotation], findings: Findings) -> list[Annotation]:
    """Where one row names a file exactly, a row that only resembles its name is about a missing file."""
    by_file = defaultdict(list)
    for annotation in annotations:
        by_file[annotation.file.name].append(annotation)
    kept = []
    for candidates in by_file.values():
        strongest = max(candidates, key=lambda annotation: annotation.strength)
        sure = [c for c in candidates if c.strength == strongest.strength or c.part is not strongest.part]
        findings.lines["rows_without_files"] += (c.where for c in candidates if all(c is not s for s in sure))
        kept += sure if len(sure) == 1 else _reconciled(sure)
    return kept


def _reconciled(annotations: list[Annotation]) -> list[Annotation]:
    """For one file. Parts that agree on it count once, as labels.csv and train.csv often do."""
    by_part = defaultdict(list)
    for annotation in annotations:
        by_part[id(annotation.part)].append(annotation)
    kept: list[list[Annotation]] = []
    for rows in sorted(by_part.values(), key=lambda rows: (not rows[0].labels, rows[0].split is None)):
        earlier = next((other for other in kept if rows[0].split in (None, other[0].split)), None)
        if earlier is None:
            kept.append(rows)
        elif rows[0].labels and {frozenset(c.labels) for c in rows} != {frozenset(c.labels) for c in earlier}:
            first, second = (
                c.part.table or f"the folder {c.part.images or '.'}" for c in (earlier[0], rows[0])
            )
            raise HalftoneError(
                f"{first} and {second} give {rows[0].file.name} different labels. Set data.labels_file to "
                f"the one to use, or leave one out with data.exclude"
            )
    return [annotation for rows in kept for annotation in rows]
