"""The `preprocess` stage: read, split, audit and pack the data."""

import json
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain

from halftone.config.data import DataParams, DataSettings
from halftone.core.errors import HalftoneError
from halftone.core.files import text_checksum, write_json, write_text
from halftone.core.params import Params
from halftone.core.spreadsheets import csv_text
from halftone.data.copies.sketches import sketch, sketched
from halftone.data.corrections import LABELS_FILE, Correction, GivenLabels, Label, load_corrections
from halftone.data.data_report import (
    DATA_REPORT_FILE,
    FILES_LIST,
    FULL_REPORT_FILE,
    MAX_EXAMPLES,
    DataReport,
    Examples,
)
from halftone.data.images.decode import BadImage, open_image
from halftone.data.packed import (
    INFO_FILE,
    PREPARED_DIR,
    SPLITS,
    TAG_SEPARATOR,
    PackedSplit,
    Split,
)
from halftone.data.prepare.checks import (
    audit_copies,
    audit_groups,
    check_classes,
    class_notes,
    count_classes,
    labels_needed,
    likely_groups,
    list_classes,
    without_scenes,
)
from halftone.data.prepare.conversion import RecordCache
from halftone.data.prepare.decoding import DecodedSamples
from halftone.data.prepare.packing import by_part, pack
from halftone.data.prepare.pins import load_pins
from halftone.data.prepare.records import choose_storage, content_id, read_content
from halftone.data.prepare.splits import (
    ContentDraws,
    SplitRules,
    Splits,
    apply_limit,
    assign_splits,
    given_splits,
    likely_split,
    limit_draws,
    named_group,
    settle_given_splits,
)
from halftone.data.readers.samples import Findings, Sample, Source, some_of
from halftone.data.readers.source import read_source
from halftone.data.sources.files import Spool
from halftone.data.sources.manifest import CORRECTIONS_FILE, MANIFEST_FILE, Manifest

_BENCHMARK_SIDE = 64
_EXACT_COPIES_HINT = ". If pictures that match pixel by pixel show different things, set data.copies=exact"


def main(params: Params) -> None:
    chosen = DataParams.read(params)
    spool = Spool()
    with ExitStack() as cleanup:
        source = read_source(Manifest.load(MANIFEST_FILE), chosen.data, spool, cleanup)
        # People add to their own files, and not to published records.
        work = f"{params['decoder']} {chosen.data.copies}"  # sketches are made only for the search
        cache = None if source.is_records else RecordCache(work, chosen.data.short_side)
        report = _prepare(source, chosen.data, chosen.limit, cache)
    _list_files()
    report.params = {key: params.get(key) for key in DataParams.model_fields}
    report.corrections_digest = (
        text_checksum(CORRECTIONS_FILE.read_bytes()) if chosen.data.corrections else None
    )
    _print_summary(_save_reports(report, source.findings), source.findings.lines["skipped"])


def _prepare(
    source: Source, settings: DataSettings, limit: int | None, cache: RecordCache | None
) -> DataReport:
    """The report lacks the source's own findings."""
    findings, content = source.findings, CORRECTIONS_FILE.read_bytes() if settings.corrections else b""
    given, corrections = load_corrections(source, settings, content)

    def label_of(sample: Sample, split: str = "train") -> Label:
        return given.label_of(sample, split, corrections.get(sample.name))

    # Splits are cut on the data's own labels, so no correction or rename can move an image.
    images = [*source.samples, *source.unlabelled]
    notes, warnings = settle_given_splits(images), list[str]()
    rules = _split_rules(images, source.is_records, settings)
    if cut := [split for split, share in rules.cuts.items() if share]:
        notes.append(f"The {' and '.join(cut)} images are cut from the training images.")
    in_use = [(sample, label.names) for sample in images if not (label := label_of(sample)).dropped]
    can_be_labelled = bool(source.unlabelled) or any(names is None for _, names in in_use)
    if not can_be_labelled or not in_use:  # refuses a hopeless layout before the slow part
        check_classes([sample.with_labels(names, given.multi_label) for sample, names in in_use], corrections)

    decoded, searched = _decode(source, images, settings, rules, limit, cache)
    needed = {sample.name for sample, names in in_use if names is not None}
    _check_readable(decoded, {sample.name for sample, _ in in_use}, needed, findings, settings)
    digests = decoded.digests
    families: Sequence[Hashable] = digests
    if searched:
        from halftone.data.copies.families import find_families  # scipy is slow to import

        found = find_families(digests, lambda row: sketched(decoded.fingerprints[row]))
        families = without_scenes(decoded.samples, found, digests, warnings)
    splits, for_limit = _cut(source, decoded, families, rules, notes)

    homes = {row: split for split, rows in splits.items() for row in rows}
    labels = [label_of(sample, homes[row]) for row, sample in enumerate(decoded.samples)]
    samples = [
        s.with_labels(label.names, given.multi_label)
        for s, label in zip(decoded.samples, labels, strict=True)
    ]
    warnings += _correction_warnings(given, corrections, decoded.samples, labels, splits)
    splits = {split: [row for row in rows if not labels[row].dropped] for split, rows in splits.items()}
    parts = by_part(splits, labels)
    findings.lines["unlabelled"] += (samples[row].name for row in parts["unlabelled"])
    kept = [samples[row] for row in sorted(chain(*splits.values()))]
    classes = list_classes(kept, [given.rename.get(name, name) or "" for name in source.class_names.values()])
    if not can_be_labelled:
        check_classes(kept, corrections)
        if not splits["test"]:
            has_altered_copies = len(set(families)) < len(set(digests))
            raise HalftoneError(
                "dataset: no image is left for the test split. Some class needs two readable images that are "
                "no copies of each other, from different groups if data.group_column is set"
                + (_EXACT_COPIES_HINT if has_altered_copies else "")
            )
    groups = {named_group(sample) for sample in decoded.samples} - {None}
    if not groups:
        train, test = ([samples[row] for row in parts[name]] for name in ("train", "test"))
        warnings += map(str, likely_groups(source, train, test))
    elif loose := sum(sample.group is None for sample in source.unlabelled):
        notes.append(f"{loose:,} unlabelled photo(s) have no group, and are split one by one.")
    if rules.cuts.get("val") and not splits["val"]:
        notes.append("There are too few images for a validation split.")
    audit_copies(samples, digests, families, parts, findings)
    audit_groups(samples, {split: parts[split] for split in SPLITS}, findings)

    splits = apply_limit(samples, splits, limit, for_limit)
    counts = count_classes(samples, splits, classes)
    notes += class_notes(classes, counts)
    decoded.make_records(splits)
    info = pack(
        PREPARED_DIR, decoded, splits, labels, classes, families, given.multi_label, not source.is_records
    )
    info.without_copies = cut if searched else []
    if can_be_labelled:
        info.needs_labels = labels_needed(counts, info.images["test"], info.unlabelled)
    for name in decoded.problems.keys() - corrections.keys():
        del given.labels[name]
    write_text(PREPARED_DIR / LABELS_FILE, json.dumps(given.content()))
    info.save(PREPARED_DIR / INFO_FILE)
    if given.multi_label:
        notes.append("The data is multi-label: an image may have several labels, or none.")
    if info.needs_labels:
        notes.append(f"{info.needs_labels}.")
    return DataReport(
        classes=classes,
        images=info.images,
        class_counts=counts,
        cut=cut,
        groups=len(groups) or None,
        layout=source.layout,
        label_column=source.label_columns[0] if len(source.label_columns) == 1 else None,
        notes=notes,
        warnings=warnings,
        digest=info.digest,
    )


def _correction_warnings(
    given: GivenLabels,
    corrections: dict[str, Correction],
    samples: list[Sample],
    labels: list[Label],
    splits: Splits,
) -> Iterator[str]:
    before = {row: given.label_of(samples[row], "test", None).names for row in splits["test"]}
    tested = {row: set(names) for row, names in before.items() if names is not None}
    if changed := sum(
        labels[row].names is None or set(labels[row].names or ()) != tested[row] for row in tested
    ):
        yield (
            f"Corrections relabel or drop {changed:,} of {len(tested):,} test images. If a model's answers "
            "picked them, that alone has raised the score."
        )
    for split in SPLITS[1:]:
        rows = [(labels[row], corrections.get(samples[row].name)) for row in splits[split]]
        if skipped := sum(label.names is None and "skipped" in row.source for label, row in rows if row):
            offered = skipped + sum(label.names is not None for label, _ in rows)
            yield (
                f"{skipped:,} of {offered:,} {split} photos were skipped in labelling. Scores leave them "
                "out, and are too high if those are the hard ones."
            )
    held_out = (corrections.get(samples[row].name) for row in (*splits["val"], *splits["test"]))
    if unused := sum(row.is_chosen and row.is_answer and not row.dropped for row in held_out if row):
        yield (
            f"{unused:,} label(s) are not used, since a model chose those photos and they now lie in "
            "validation or test. Has data.split_seed or a fraction changed?"
        )


def _decode(
    source: Source,
    samples: list[Sample],
    settings: DataSettings,
    rules: SplitRules,
    limit: int | None,
    cache: RecordCache | None,
) -> tuple[DecodedSamples, bool]:
    """And whether the images have sketches, to search for altered copies."""
    split_of = None
    expected = apply_limit(samples, assign_splits(samples, rules), limit, limit_draws(samples, rules.seed))
    storage = choose_storage(samples, kept := sum(map(len, expected.values())), settings)
    if not source.is_records:  # only decoding tells where the others go
        expected = {
            name: [row for row in rows if samples[row].split == name != "train"]
            for name, rows in expected.items()
        }
        split_of = partial(likely_split, rules) if 2 * kept > len(samples) else None
    search = settings.copies == "altered" and not _is_benchmark(source, rules)
    fingerprint = sketch if search else None
    return DecodedSamples(samples, expected, storage, source.findings, cache, split_of, fingerprint), search


def _is_benchmark(source: Source, rules: SplitRules) -> bool:
    """Tiny records with a test split, as CIFAR's are. They keep the splits that results were measured on."""
    if not source.is_records or "test" in rules.cuts:
        return False
    first = (source.samples or source.unlabelled)[0]
    with suppress(BadImage):
        return max(first.shape or open_image(read_content(first)).size) <= _BENCHMARK_SIDE
    return False


def _check_readable(
    decoded: DecodedSamples, in_use: set[str], labelled: set[str], findings: Findings, settings: DataSettings
) -> None:
    """A bad image stops the run only if it has a label. One that a correction drops is not even listed."""
    problems = {name: f"{name}: {problem}" for name, problem in decoded.problems.items() if name in in_use}
    findings.lines["skipped"] += problems.values()
    bad = [line for name, line in problems.items() if name in labelled or not decoded.samples]
    if bad and (settings.on_bad_image == "fail" or not decoded.samples):
        remedy = ", or set data.on_bad_image=skip to go on without them" if decoded.samples else ""
        listing = "".join(f"\n  {line}" for line in bad)
        raise HalftoneError(f"{len(bad):,} image(s) cannot be read:{listing}\nReplace or remove them{remedy}")


def _cut(
    source: Source, decoded: DecodedSamples, families: Sequence[Hashable], rules: SplitRules, notes: list[str]
) -> tuple[Splits, Callable[[int], float]]:
    """The splits, and the order in which `limit` takes their rows."""
    samples = decoded.samples
    if source.is_records:
        return assign_splits(samples, rules, families), limit_draws(samples, rules.seed)
    ids = [content_id(digest) for digest in decoded.digests]
    pins = load_pins(samples, ids, rules)
    draws = ContentDraws(samples, ids, rules.seed, pins)
    splits = assign_splits(samples, rules, families, draws.for_split)
    if moved := sum(pins[row].split != split for split in SPLITS for row in splits[split] if row in pins):
        notes.append(f"{moved:,} image(s) left their pinned split, for a copy, a group or a new fraction.")
    return splits, draws.for_limit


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


def _split_rules(images: list[Sample], is_records: bool, settings: DataSettings) -> SplitRules:
    given = given_splits(images)
    fractions: dict[Split, float] = {"val": settings.val_fraction, "test": settings.test_fraction}
    return SplitRules(
        cuts={split: fraction for split, fraction in fractions.items() if split not in given},
        seed=settings.split_seed,
        exact=is_records if settings.split_method == "auto" else settings.split_method == "exact",
    )


def _save_reports(report: DataReport, findings: Findings) -> DataReport:
    """Returns the full one. Git's has no examples, and no list after a finding's colon: both name files."""
    lines = {kind: findings.lines[kind] for kind in Examples.model_fields}
    counts = {kind: len(found) for kind, found in lines.items()}
    brief = [f"{note.partition(': ')[0].removesuffix('.')}." for note in findings.notes]
    public = report.model_copy(update={**counts, "notes": brief + report.notes})
    write_json(DATA_REPORT_FILE, {key: value for key, value in public.content().items() if key != "examples"})
    examples = Examples(**{kind: found[:MAX_EXAMPLES] for kind, found in lines.items()})
    full = public.model_copy(update={"examples": examples, "notes": findings.notes + report.notes})
    full.save(FULL_REPORT_FILE)
    return full


def _print_summary(report: DataReport, skipped: list[str]) -> None:
    sizes = ", ".join(f"{count:,} {split}" for split, count in report.images.items())
    lines = [f"Read {report.layout}: {len(report.classes):,} classes; {sizes}"]
    lines.append(f"Classes: {some_of(report.classes)}")
    for kind, examples in report.examples:
        if count := getattr(report, kind):
            shown = skipped if kind == "skipped" else examples[:3]
            lines += [f"{kind.replace('_', ' ').capitalize()}: {count:,}", *(f"  {line}" for line in shown)]
    # stderr escapes the names that the terminal's encoding lacks; stdout would raise.
    warnings = (f"warning: {text}" for text in report.warnings)
    print(*lines, *report.notes, *warnings, sep="\n", file=sys.stderr)
