"""The `preprocess` stage: read, split, audit and pack the data."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain

from halftone.config.data import DataParams, DataSettings
from halftone.config.plan import Plan
from halftone.core.errors import HalftoneError
from halftone.core.files import text_checksum, write_text
from halftone.core.params import Params
from halftone.core.spreadsheets import csv_text
from halftone.formats.data_report import DATA_REPORT_FILE, FILES_LIST, MAX_EXAMPLES, DataReport, Examples
from halftone.formats.packed import (
    INFO_FILE,
    PREPARED_DIR,
    SPLITS,
    TAG_SEPARATOR,
    DatasetInfo,
    PackedSplit,
    Split,
)
from halftone.ingest.audit import audit_classes, audit_copies, audit_groups, count_classes
from halftone.ingest.classes import list_classes
from halftone.ingest.corrections import apply_corrections, read_corrections
from halftone.ingest.decoding import DecodedSamples
from halftone.ingest.manifest import CORRECTIONS_FILE, MANIFEST_FILE, Manifest
from halftone.ingest.packing import pack
from halftone.ingest.readers.source import read_source
from halftone.ingest.record_cache import RecordCache
from halftone.ingest.records import choose_storage
from halftone.ingest.samples import Source, some_of
from halftone.ingest.splits import SplitRules, apply_limit, assign_splits, settle_given_splits
from halftone.ingest.spool import Spool


def main(plan: Plan) -> None:
    params = plan.settings("preprocess")
    chosen = DataParams.read(params)
    spool = Spool()
    with ExitStack() as cleanup:
        source = read_source(Manifest.load(MANIFEST_FILE), chosen.data, spool, cleanup)
        # People add to their own files, and not to published records.
        cache = None if source.is_records else RecordCache(params["code"], chosen.data.short_side)
        classes, class_counts, images = _prepare(source, chosen.data, chosen.limit, cache)
    _list_files()
    report = _report(source, classes, class_counts, images, params)
    report.digest = DatasetInfo.load(PREPARED_DIR / INFO_FILE).digest
    report.corrections_digest = (
        text_checksum(CORRECTIONS_FILE.read_bytes()) if chosen.data.corrections else None
    )
    report.save(DATA_REPORT_FILE)
    _print_summary(report, source.findings.lines["skipped"])


def _prepare(
    source: Source, settings: DataSettings, limit: int | None, cache: RecordCache | None
) -> tuple[list[str], dict[Split, list[int]], dict[Split, int]]:
    findings, declared = source.findings, list(source.class_names.values())
    if settings.task == "multi_label":
        source.samples = [
            s if s.tags is not None else replace(s, label="", tags=s.labels) for s in source.samples
        ]
    corrections = read_corrections(source.samples, settings, CORRECTIONS_FILE)
    findings.notes += settle_given_splits(source.samples)
    list_classes(source.samples, declared)  # Refuses a hopeless layout before the slow part.
    rules = _split_rules(source, settings)
    if cut := [split for split, share in rules.cuts.items() if share]:
        findings.notes.append(f"The {' and '.join(cut)} images are cut from the training images.")

    expected = apply_limit(source.samples, assign_splits(source.samples, rules), limit, rules.seed)
    storage = choose_storage(source.samples, sum(map(len, expected.values())), settings)
    decoded = DecodedSamples(source.samples, expected, storage, findings, cache)
    # Dropping a file is also a way to deal with one that cannot be read.
    dropped = tuple(f"{name}: " for name, labels in corrections.items() if labels is None)
    findings.lines["skipped"] = [line for line in findings.lines["skipped"] if not line.startswith(dropped)]
    if (bad := findings.lines["skipped"]) and (settings.on_bad_image == "fail" or not decoded.samples):
        remedy = ", or set data.on_bad_image=skip to go on without them" if decoded.samples else ""
        listing = "".join(f"\n  {line}" for line in bad)
        raise HalftoneError(f"{len(bad):,} image(s) cannot be read:{listing}\nReplace or remove them{remedy}")

    samples = decoded.samples
    splits = assign_splits(samples, rules, decoded.digests)
    splits = apply_corrections(corrections, samples, splits, findings)
    classes = list_classes([samples[row] for row in sorted(chain(*splits.values()))], declared)
    if not splits["test"]:
        raise HalftoneError(
            "dataset: no image is left for the test split. Some class needs two different, readable images, "
            "from different groups if data.group_column is set"
        )
    if rules.cuts.get("val") and not splits["val"]:
        findings.notes.append("There are too few images for a validation split.")
    audit_copies(samples, decoded.digests, splits, findings)
    audit_groups(samples, splits, findings)

    splits = apply_limit(samples, splits, limit, rules.seed)
    audit_classes(classes, counts := count_classes(samples, splits, classes), findings)
    if pack(PREPARED_DIR, decoded, splits, classes, grows=not source.is_records).task == "multi_label":
        findings.notes.append("The data is multi-label: an image may have several labels, or none.")
    return classes, counts, {split: len(rows) for split, rows in splits.items()}


def _list_files() -> None:
    rows = []
    for name in SPLITS:
        split = PackedSplit(PREPARED_DIR, name)
        rows += [
            (file, name, TAG_SEPARATOR.join(labels), content_id)
            for file, labels, content_id in zip(
                split.files.names, split.label_names(), split.files.ids, strict=True
            )
        ]
    write_text(FILES_LIST, csv_text(["file", "split", "label", "id"], rows))


def _split_rules(source: Source, settings: DataSettings) -> SplitRules:
    given = {sample.split for sample in source.samples}
    fractions: dict[Split, float] = {"val": settings.val_fraction, "test": settings.test_fraction}
    return SplitRules(
        cuts={split: fraction for split, fraction in fractions.items() if split not in given},
        seed=settings.split_seed,
        exact=source.is_records if settings.split_method == "auto" else settings.split_method == "exact",
    )


def _report(
    source: Source,
    classes: list[str],
    class_counts: dict[Split, list[int]],
    images: dict[Split, int],
    params: Params,
) -> DataReport:
    lines = {kind: source.findings.lines[kind] for kind in Examples.model_fields}
    return DataReport.model_validate(
        {
            "classes": classes,
            "images": images,
            "class_counts": class_counts,
            **{kind: len(found) for kind, found in lines.items()},
            "examples": {kind: found[:MAX_EXAMPLES] for kind, found in lines.items()},
            "layout": source.layout,
            "notes": source.findings.notes,
            "params": {key: params.get(key) for key in DataParams.model_fields},
        }
    )


def _print_summary(report: DataReport, skipped: list[str]) -> None:
    sizes = ", ".join(f"{count:,} {split}" for split, count in report.images.items())
    lines = [f"Read {report.layout}: {len(report.classes):,} classes; {sizes}"]
    lines.append(f"Classes: {some_of(report.classes)}")
    for kind, examples in report.examples:
        if count := getattr(report, kind):
            shown = skipped if kind == "skipped" else examples[:3]
            lines += [f"{kind.replace('_', ' ').capitalize()}: {count:,}", *(f"  {line}" for line in shown)]
    # stderr escapes the names that the terminal's encoding lacks; stdout would raise.
    print(*lines, *report.notes, sep="\n", file=sys.stderr)
