"""`data.corrections`: a table that relabels or drops files, so that a reviewer sees label fixes as a diff."""

from dataclasses import replace
from pathlib import Path

from halftone.config.data import DataSettings
from halftone.core.errors import HalftoneError
from halftone.core.files import file_sha256
from halftone.core.spreadsheets import as_written
from halftone.formats.packed import NO_LABELS, TAG_SEPARATOR
from halftone.ingest.readers.columns import FILE_NAMES, LABEL_NAMES, only_column, plain
from halftone.ingest.readers.csv_table import parse_table
from halftone.ingest.readers.file_index import FileIndex, Likeness
from halftone.ingest.readers.labels import labels_in
from halftone.ingest.readers.text import read_text
from halftone.ingest.samples import Findings, Sample, Source, some_of
from halftone.ingest.source_files import OnDisk, SourceFile
from halftone.ingest.splits import Splits

# New labels by file; None drops it.
Corrections = dict[str, tuple[str, ...] | None]


def take_corrections(source: Source, settings: DataSettings, file: Path) -> Corrections:
    return read_corrections(source.samples, settings, file)


def read_corrections(samples: list[Sample], settings: DataSettings, file: Path) -> Corrections:
    if not (name := settings.corrections):
        return {}
    content = OnDisk(Path(), str(file), file_sha256(file))
    text, _ = read_text(SourceFile(name, content), settings.labels_encoding)
    index = FileIndex([SourceFile(own, content) for own in dict.fromkeys(sample.name for sample in samples)])
    if (table := parse_table(name, text, index)) is None:
        if len([line for line in text.splitlines() if line.strip(" \t,;")]) > 1 or (
            "label" not in text.lower() and text.strip()
        ):
            raise HalftoneError(
                f"{name} names none of the images. Its `file` column takes paths such as {samples[0].name}"
            )
        return {}
    file_column = only_column("file_column", table.file_columns, FILE_NAMES, name)
    others = [column for column in table.columns if column != file_column]
    if len(found := [column for column in others if plain(column) in LABEL_NAMES] or others) != 1:
        raise HalftoneError(f"{name} needs the columns `file` and `label`")
    known = {label for sample in samples for label in sample.labels}
    by_case = {label.casefold(): label for label in known}
    corrections: Corrections = {}
    for row in table.rows:
        where, cell = f"{name} line {row.line}", as_written(table.value(row, file_column))
        match = index.match(cell)
        if not match or len(match.files) > 1 or match.strength[1] == Likeness.NUMBER:
            fits = (
                f"could be any of {some_of([f.name for f in match.files])}"
                if match and len(match.files) > 1
                else "is no image in use"
            )
            raise HalftoneError(f"{where}: {cell!r} {fits}. Give its path as in metrics/audit/files.csv")
        given, multi_label = as_written(table.value(row, found[0])), samples[0].tags is not None
        names = labels_in(given, TAG_SEPARATOR if multi_label else None)
        if len(names) > 1 and not multi_label:
            raise HalftoneError(f"{where} gives several labels, and this data has one for each image")
        names = tuple(label if label in known else by_case.get(label.casefold(), label) for label in names)
        labels = names if names or (multi_label and given == NO_LABELS) else None
        if corrections.setdefault(match.files[0].name, labels) != labels:
            raise HalftoneError(f"{where} contradicts an earlier row about {match.files[0].name}")
    return corrections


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
