"""The `preprocess` stage: read, decode, split, label, check and pack the data."""

import hashlib
import json
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain

from halftone.config.data import DataParams
from halftone.core.errors import HalftoneError
from halftone.core.files import scratch_dir, text_checksum, write_cache_file, write_json, write_text
from halftone.core.params import Params
from halftone.core.progress import progress
from halftone.core.spreadsheets import csv_text
from halftone.data import data_report as reports
from halftone.data.copies.sketches import read_sketch, sketch
from halftone.data.corrections import LABELS_FILE, Label, load_corrections
from halftone.data.images.decode import BadImage, open_image
from halftone.data.packed import INFO_FILE, PREPARED_DIR, SPLITS, TAG_SEPARATOR, PackedSplit
from halftone.data.prepare import checks
from halftone.data.prepare import splits as splitting
from halftone.data.prepare.conversion import Converter, cache_folder, choose_storage, content_id, read_content
from halftone.data.prepare.decoding import DecodedSamples
from halftone.data.prepare.packing import by_part, pack
from halftone.data.prepare.pins import load_pins
from halftone.data.prepare.splits import Splits
from halftone.data.readers.samples import Findings, Sample, Source, some_of
from halftone.data.readers.source import read_source
from halftone.data.sources.manifest import CORRECTIONS_FILE, MANIFEST_FILE, Manifest

_BENCHMARK_SIDE = 64


def main(params: Params) -> None:
    with ExitStack() as cleanup:
        source = read_source(Manifest.load(MANIFEST_FILE), DataParams.read(params).data, cleanup)
        report = _Preparation(source, params).run()
    _list_files()
    _print_summary(_save_reports(report, source.findings), source.findings.lines["skipped"])


class _Preparation:
    """Splits are cut on the data's own labels. Corrections and renames come after, so they move no image."""

    def __init__(self, source: Source, params: Params) -> None:
        selected = DataParams.read(params)
        self.source, self.params, self.settings, self.limit = source, params, selected.data, selected.limit
        self.corrections_file = CORRECTIONS_FILE.read_bytes() if self.settings.corrections else b""
        self.given, self.corrections = load_corrections(source, self.settings, self.corrections_file)
        self.images = source.images
        self.notes, self.warnings = splitting.settle_given_splits(self.images), list[str]()
        self.rules = splitting.SplitRules.of(self.images, source.is_records, self.settings)
        self.finds_altered_copies = self.settings.copies == "altered" and not self._is_benchmark()

    def run(self) -> reports.DataReport:
        """The report lacks the source's findings."""
        if cut := [split for split, share in self.rules.cuts.items() if share]:
            self.notes.append(f"The {' and '.join(cut)} images are cut from the training images.")
        in_use = [
            image.with_labels(label.names, self.given.multi_label)
            for image in self.images
            if not (label := self._label(image, "train")).dropped
        ]
        # While there are images to label, too few labels are a stage of the work and no fault of the data.
        can_grow = bool(in_use and self.source.unlabelled) or not all(image.is_labelled for image in in_use)
        if not can_grow:  # before the slow part
            checks.check_classes(in_use, self.corrections)
        decoded = self._decode()
        self._check_readable(decoded, in_use)
        families = self._find_copies(decoded)
        splits, limit_order = self._cut(decoded, families)

        split_of = {row: split for split, rows in splits.items() for row in rows}
        labels = [self._label(sample, split_of[row]) for row, sample in enumerate(decoded.samples)]
        self.warnings += checks.correction_warnings(self.given, self.corrections, decoded.samples, splits)
        samples = [
            sample.with_labels(label.names, self.given.multi_label)
            for sample, label in zip(decoded.samples, labels, strict=True)
        ]
        splits = {split: [row for row in rows if not labels[row].dropped] for split, rows in splits.items()}
        kept = [samples[row] for row in sorted(chain(*splits.values()))]
        declared = [self.given.rename.get(name, name) or "" for name in self.source.class_names.values()]
        classes = checks.list_classes(kept, declared)
        if not can_grow:
            checks.check_classes(kept, self.corrections)
            checks.check_test_split(splits, has_altered_copies=len(set(families)) < len(set(decoded.digests)))
        groups = {splitting.named_group(sample) for sample in decoded.samples} - {None}
        self._audit(samples, decoded.digests, families, splits, has_groups=bool(groups))

        splits = splitting.apply_limit(samples, splits, self.limit, limit_order)
        counts = checks.count_classes(samples, splits, classes)
        self.notes += checks.class_notes(classes, counts)
        grows = not self.source.is_records
        info = pack(PREPARED_DIR, decoded, splits, labels, classes, families, self.given.multi_label, grows)
        info.without_copies = cut if self.finds_altered_copies else []
        if self.given.multi_label:
            self.notes.append("The data is multi-label: an image may have several labels, or none.")
        if can_grow and (need := checks.labels_needed(counts, info.images["test"], info.unlabelled)):
            info.needs_labels = need
            self.notes.append(f"{need}.")
        for name in decoded.problems.keys() - self.corrections.keys():  # a bad file must change no output
            del self.given.labels[name]
        write_text(PREPARED_DIR / LABELS_FILE, json.dumps(self.given.content()))
        info.save(PREPARED_DIR / INFO_FILE)
        return reports.DataReport(
            classes=classes,
            images=info.images,
            class_counts=counts,
            cut=cut,
            groups=len(groups) or None,
            layout=self.source.layout,
            label_column=self.source.label_columns[0] if len(self.source.label_columns) == 1 else None,
            notes=self.notes,
            warnings=self.warnings,
            params={key: self.params.get(key) for key in DataParams.model_fields},
            digest=info.digest,
            corrections_digest=text_checksum(self.corrections_file) if self.settings.corrections else None,
        )

    def _is_benchmark(self) -> bool:
        """Tiny records with a test split, such as CIFAR. They keep the splits that papers report on."""
        if self.source.is_records and "test" not in self.rules.cuts:
            with suppress(BadImage):
                first = self.images[0]
                return max(first.shape or open_image(read_content(first.content)).size) <= _BENCHMARK_SIDE
        return False

    def _label(self, sample: Sample, split: str) -> Label:
        return self.given.label_of(sample, split, self.corrections.get(sample.name))

    def _decode(self) -> DecodedSamples:
        """A record's form depends on its split, so this guesses the splits, to decode most images once."""
        images, order = self.images, splitting.limit_draws(self.images, self.rules.seed)
        guessed = splitting.assign_splits(images, self.rules)
        expected = splitting.apply_limit(images, guessed, self.limit, order)
        kept = sum(map(len, expected.values()))
        storage, cache, split_of = choose_storage(images, kept, self.settings), None, None
        if not self.source.is_records:
            # A file's split follows from its pixels, unless the data holds it out.
            expected = {name: [r for r in expected[name] if images[r].split == name] for name in SPLITS[1:]}
            split_of = partial(splitting.likely_split, self.rules) if 2 * kept > len(images) else None
            # People add to their own files, so only those are worth a cache.
            cache = cache_folder(f"{self.params['decoder']} {self.settings.copies}", self.settings.short_side)
        converter = Converter(storage, cache, split_of, sketch if self.finds_altered_copies else None)
        return DecodedSamples(images, expected, converter, self.source.findings)

    def _check_readable(self, decoded: DecodedSamples, in_use: list[Sample]) -> None:
        """A bad image stops the run only if it has a label. One that a correction drops is not listed."""
        unreadable = [sample for sample in in_use if sample.name in decoded.problems]
        lines = [f"{sample.name}: {decoded.problems[sample.name]}" for sample in unreadable]
        self.source.findings.lines["skipped"] += lines
        fails = self.settings.on_bad_image == "fail" and any(sample.is_labelled for sample in unreadable)
        if fails or not decoded.samples:
            remedy = ", or set data.on_bad_image=skip to go on without them" if decoded.samples else ""
            heading = f"{len(lines):,} image(s) cannot be read:"
            raise HalftoneError("\n  ".join([heading, *lines]) + f"\nReplace or remove them{remedy}")

    def _find_copies(self, decoded: DecodedSamples) -> Sequence[Hashable]:
        """A value for each row, which copies share. The last search is cached, as labels play no part."""
        if not self.finds_altered_copies:
            return decoded.digests
        settings = repr([self.params["code"], decoded.storage.short_side, decoded.storage.value_range])
        key = hashlib.sha256(settings.encode() + b"".join(decoded.digests)).hexdigest()
        file, families = scratch_dir() / "decoded/copies.json", None
        with suppress(OSError, ValueError):
            families = json.loads(file.read_bytes()).get(key)
        if families is None:
            from halftone.data.copies.families import find_families  # scipy is slow to import

            with progress("Looking for copies"):
                families = find_families(decoded.digests, lambda row: read_sketch(decoded.fingerprint(row)))
            write_cache_file(file, json.dumps({key: families}).encode())
        return checks.without_scenes(decoded.samples, families, decoded.digests, self.warnings)

    def _cut(
        self, decoded: DecodedSamples, families: Sequence[Hashable]
    ) -> tuple[Splits, Callable[[int], float]]:
        """The splits, and the order in which `limit` takes their rows."""
        samples, rules = decoded.samples, self.rules
        if self.source.is_records:
            splits = splitting.assign_splits(samples, rules, families)
            return splits, splitting.limit_draws(samples, rules.seed)
        ids = [content_id(digest) for digest in decoded.digests]
        pins = load_pins(samples, ids, rules)
        draws = splitting.ContentDraws(samples, ids, rules.seed, pins)
        splits = splitting.assign_splits(samples, rules, families, draws.for_split)
        if moved := sum(pins[row].split != split for split in SPLITS for row in splits[split] if row in pins):
            self.notes.append(
                f"{moved:,} image(s) left their pinned split, for a copy, a group or a new fraction."
            )
        return splits, draws.for_limit

    def _audit(
        self,
        samples: list[Sample],
        digests: list[bytes],
        families: Sequence[Hashable],
        splits: Splits,
        has_groups: bool,
    ) -> None:
        findings, parts = self.source.findings, by_part(splits, lambda row: samples[row].is_labelled)
        findings.lines["unlabelled"] += (samples[row].name for row in parts["unlabelled"])
        if not has_groups:
            train, test = ([samples[row] for row in parts[name]] for name in ("train", "test"))
            self.warnings += checks.group_warnings(self.source, train, test)
        elif loose := sum(sample.group is None for sample in self.source.unlabelled):
            self.notes.append(f"{loose:,} unlabelled photo(s) have no group, and are split one by one.")
        if self.rules.cuts.get("val") and not splits["val"]:
            self.notes.append("There are too few images for a validation split.")
        checks.audit_copies(samples, digests, families, parts, findings)
        checks.audit_groups(samples, {split: parts[split] for split in SPLITS}, findings)


def _list_files() -> None:
    rows = []
    for name in SPLITS:
        split = PackedSplit(PREPARED_DIR, name)
        images = zip(split.files.names, split.label_names(), split.files.ids, strict=True)
        rows += [(file, name, TAG_SEPARATOR.join(labels), id) for file, labels, id in images]
    write_text(reports.FILES_LIST, csv_text(["file", "split", "label", "id"], rows))


def _save_reports(report: reports.DataReport, findings: Findings) -> reports.DataReport:
    """Returns the full report. The one in Git names no files: it has no examples, and its notes are cut."""
    lines = {kind: findings.lines[kind] for kind in reports.Examples.model_fields}
    counts = {kind: len(found) for kind, found in lines.items()}
    brief = [f"{note.partition(': ')[0].removesuffix('.')}." for note in findings.notes]
    public = report.model_copy(update={**counts, "notes": brief + report.notes})
    content = {key: value for key, value in public.content().items() if key != "examples"}
    write_json(reports.DATA_REPORT_FILE, content)
    examples = reports.Examples(**{kind: found[: reports.MAX_EXAMPLES] for kind, found in lines.items()})
    full = public.model_copy(update={"examples": examples, "notes": findings.notes + report.notes})
    full.save(reports.FULL_REPORT_FILE)
    return full


def _print_summary(report: reports.DataReport, skipped: list[str]) -> None:
    sizes = ", ".join(f"{count:,} {split}" for split, count in report.images.items())
    lines = [f"Read {report.layout}: {len(report.classes):,} classes; {sizes}"]
    if report.classes:
        lines.append(f"Classes: {some_of(report.classes)}")
    for kind, examples in report.examples:
        if count := getattr(report, kind):
            shown = skipped if kind == "skipped" else examples[:3]
            lines += [f"{kind.replace('_', ' ').capitalize()}: {count:,}", *(f"  {line}" for line in shown)]
    warnings = (f"warning: {text}" for text in report.warnings)
    print(*lines, *report.notes, *warnings, sep="\n", file=sys.stderr)
