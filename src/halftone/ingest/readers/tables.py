"""Images labelled by one or more CSV files."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from halftone.config.data import DataSettings
from halftone.core.errors import HalftoneError
from halftone.formats.packed import Split
from halftone.ingest.readers.columns import LABEL_NAMES, SPLIT_NAMES, named_column, only_column, plain
from halftone.ingest.readers.csv_table import Row, Table
from halftone.ingest.readers.file_index import FileIndex, Likeness
from halftone.ingest.samples import (
    Findings,
    Sample,
    Source,
    some_of,
    split_named,
    split_of_path,
    tidy_label,
    without_extension,
)
from halftone.ingest.source_files import SourceFile

_IS_VALID: dict[str, Split] = {"true": "val", "1": "val", "false": "train", "0": "train"}


@dataclass(slots=True)
class _Claim:
    """A row's word on one file."""

    where: str
    cell: str
    table: str
    file: SourceFile
    strength: tuple[int, Likeness]
    label: str
    split: Split | None
    group: str | None


def has_label_column(table: Table, settings: DataSettings) -> bool:
    names = {plain(settings.label_column)} if settings.label_column else LABEL_NAMES
    return any(plain(column) in names for column in table.columns)


def read_tables(
    tables: list[Table],
    images: list[SourceFile],
    index: FileIndex,
    settings: DataSettings,
    folder_labels: dict[str, str] | None = None,
) -> Source:
    """With `folder_labels`, a label for each file name, the tables give only groups and splits."""
    findings = Findings()
    tables = sorted(
        tables,
        key=lambda t: (
            not has_label_column(t, settings),
            split_of_path(t.name.split("/")) != "train",
            -len(t.rows),
        ),
    )
    first_label = None if folder_labels else _label_column(tables[0], settings)
    claims: list[_Claim] = []
    used = []
    for table in tables:
        label = first_label and _same_column(table, first_label, settings)
        if label or folder_labels:
            used.append(table.name)
            claims += _claims(table, label, index, settings, findings)
        else:
            findings.notes.append(f"{table.name} has no column {first_label!r} and was left out.")
    if folder_labels:
        for claim in claims:
            claim.label = folder_labels.get(claim.file.name, "")

    samples = _samples(_surest(claims, findings), findings)
    labelled = {sample.name for sample in samples}
    findings.lines["files_without_rows"] += (image.name for image in images if image.name not in labelled)
    layout = f"column {first_label!r} of" if first_label else "class folders and"
    return Source(f"{layout} {some_of(used)}", samples, findings=findings)


def _label_column(table: Table, settings: DataSettings) -> str:
    if settings.label_column:
        return named_column("label_column", settings.label_column, table.columns, table.name)
    taken = (table.file_column, _split_column(table), _group_column(table, settings))
    values = {
        column: [value for row in table.rows if (value := table.value(row, column))]
        for column in table.columns
        if column not in taken
    }
    filled = [column for column, found in values.items() if found or plain(column) in LABEL_NAMES]
    # Row numbers and constants are no labels.
    likely = [c for c in filled if plain(c) in LABEL_NAMES or 1 < len(set(values[c])) < len(values[c])]
    return only_column("label_column", likely or filled, LABEL_NAMES, table.name)


def _same_column(table: Table, label: str, settings: DataSettings) -> str | None:
    if label in table.columns:
        return label
    if has_label_column(table, settings):
        return _label_column(table, settings)
    return next((column for column in table.columns if plain(column) == plain(label)), None)


def _group_column(table: Table, settings: DataSettings) -> str | None:
    given = settings.group_column
    return given and named_column("group_column", given, table.columns, table.name)


def _split_column(table: Table) -> str | None:
    for column in table.columns:
        named = plain(column) in SPLIT_NAMES and any(split_named(table.value(r, column)) for r in table.rows)
        if named or plain(column) == "isvalid":
            return column
    return None


def _row_split(table: Table, row: Row, column: str | None) -> Split | None:
    if not column or not (value := table.value(row, column)):
        return None
    split = _IS_VALID.get(value.lower()) if plain(column) == "isvalid" else split_named(value)
    if split is None:
        raise HalftoneError(
            f"{table.name} line {row.line}: {value!r} in column {column!r} is not train, val or test"
        )
    return split


def _claims(
    table: Table, label_column: str | None, index: FileIndex, settings: DataSettings, findings: Findings
) -> Iterator[_Claim]:
    split_column, group_column = _split_column(table), _group_column(table, settings)
    *table_folders, table_name = table.name.split("/")
    for row in table.rows:
        where, cell = f"{table.name} line {row.line}", table.value(row, table.file_column)
        if not (match := index.match(cell)):
            findings.lines["rows_without_files"].append(f"{where}: {cell or '(no file name)'}")
            continue
        label = table.value(row, label_column) if label_column else ""
        if "\n" in label:
            raise HalftoneError(f"{where}: the label runs over several lines. Is a quote left open above it?")
        label = tidy_label(label)
        split = _row_split(table, row, split_column) or split_named(table_name)
        file = _choose(match.files, cell, table.name, split, label, where)
        # A folder that bears the label's name is a class, even if that is `train`.
        split = split or split_of_path([part for part in (*table_folders, *file.parts[:-1]) if part != label])
        group = table.value(row, group_column) if group_column else ""
        yield _Claim(where, cell, table.name, file, match.strength, label, split, group or None)


def _choose(
    files: list[SourceFile], cell: str, table: str, split: Split | None, label: str, where: str
) -> SourceFile:
    """Of files with the same name, the one that the table's place, the split or the label points to."""
    if len(files) == 1:
        return files[0]
    folder = table[: table.rfind("/") + 1]
    path = cell.replace("\\", "/")

    def closeness(file: SourceFile) -> tuple[bool, ...]:
        return (
            file.name.startswith(folder),
            split is not None and split_of_path(file.parts[:-1]) == split,
            folder + path in (file.name, without_extension(file.name)),
            label in file.parts[:-1],
            file.name.endswith(path),
        )

    best = max(map(closeness, files))
    closest = [file for file in files if closeness(file) == best]
    if len(closest) > 1:
        raise HalftoneError(
            f"{where}: {cell!r} could be any of {some_of([file.name for file in closest])}. "
            f"Give the folder and the extension in that column"
        )
    return closest[0]


def _surest(claims: list[_Claim], findings: Findings) -> list[_Claim]:
    """A file that one row names exactly is not also the file that another row only resembles."""
    by_file = defaultdict(list)
    for claim in claims:
        by_file[claim.file.name].append(claim)
    kept = []
    for rivals in by_file.values():
        strongest = max(rivals, key=lambda claim: claim.strength)
        for claim in rivals:
            if claim.table != strongest.table and claim.split == strongest.split:
                raise HalftoneError(
                    f"{strongest.table} and {claim.table} both label {claim.file.name}. "
                    f"Set data.labels_file to the one to use"
                )
            if claim.strength == strongest.strength or claim.table != strongest.table:
                kept.append(claim)
            else:
                findings.lines["rows_without_files"].append(f"{claim.where}: {claim.cell}")
    return kept


def _samples(claims: list[_Claim], findings: Findings) -> list[Sample]:
    if blank := [claim.where for claim in claims if not claim.label]:
        findings.notes.append(f"Left out {len(blank):,} row(s) without a label: {some_of(blank, 3)}.")
    labelled = [claim for claim in claims if claim.label]
    distinct = {(claim.file.name, claim.label, claim.split): claim for claim in labelled}
    if repeats := len(labelled) - len(distinct):
        findings.notes.append(f"Left out {repeats:,} row(s) that repeat another's file and label.")
    # In the order of the files, so that sorting the table changes nothing.
    ordered = sorted(distinct.values(), key=lambda claim: (claim.file.parts, claim.label))
    keys = [_key(claim) for claim in ordered]
    uses = Counter(keys)
    return [
        Sample(c.file.name, c.label, c.file.content, c.split, key if uses[key] == 1 else None, c.group)
        for c, key in zip(ordered, keys, strict=True)
    ]


def _key(claim: _Claim) -> str:
    """The key that the image would have in a class folder, so that both layouts split alike."""
    parts = claim.file.parts
    below = parts[parts.index(claim.label) + 1 :] if claim.label in parts[:-1] else parts[-1:]
    return without_extension("/".join([claim.label, *below]))
