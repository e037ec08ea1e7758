"""The pass over all the images: each is decoded in full, hashed, and its record spooled to disk."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from halftone.core.errors import HalftoneError
from halftone.core.progress import track
from halftone.data.images.decode import MAX_PIXELS, BadImage
from halftone.data.images.deep import is_deep
from halftone.data.packed import Split
from halftone.data.prepare.conversion import Converted, Converter, Job, Record, header_of, read_content
from halftone.data.prepare.parallel import Load, process_map
from halftone.data.prepare.splits import Splits
from halftone.data.prepare.value_range import choose_range, remark_on
from halftone.data.readers.samples import Findings, Sample, some_of
from halftone.data.sources.files import OnDisk, Span, Spool

# A deep image's values, and their floats, take about this many times the memory of an ordinary one.
_DEEP_WEIGHT = 4


@dataclass(slots=True)
class _Entry:
    sample: Sample
    split: Split | None
    # Without the bytes of its record and fingerprint. Those are in the spool, to keep memory flat.
    found: Converted | None = None
    content: Span | None = None
    fingerprint: Span | None = None
    problem: str | None = None

    def job(self) -> Job:
        source = self.sample.content
        try:
            content = source if isinstance(source, OnDisk) else read_content(source)
        except BadImage as error:
            return Job(error, None, None)
        return Job(content, self.sample.shape, self.split, self.found)


class DecodedSamples:
    """The samples that could be decoded, with their digests, fingerprints and records.

    A record's form depends on its split, and splits depend on what only decoding reveals. So records are made
    for the `expected` splits or, for the other rows, for the converter's guess. The few samples that end up
    elsewhere are decoded again.
    """

    def __init__(
        self, samples: Sequence[Sample], expected: Splits, converter: Converter, findings: Findings
    ) -> None:
        self._spool, self._converter, self.storage = Spool(), converter, converter.storage
        splits = {row: split for split, rows in expected.items() for row in rows}
        entries = [_Entry(sample, splits.get(row)) for row, sample in enumerate(samples)]
        self._convert(entries, "Decoding")
        self._scale_deep_images(entries, findings)
        self.problems = {entry.sample.name: entry.problem for entry in entries if entry.problem}
        self._entries = [entry for entry in entries if not entry.problem]
        found = [entry.found for entry in self._entries if entry.found]
        self.samples = [entry.sample for entry in self._entries]
        self.digests = [converted.digest for converted in found]
        remarks = defaultdict(list)
        for sample, converted in zip(self.samples, found, strict=True):
            on_range = remark_on(converted.extent, self.storage.value_range) if converted.extent else None
            for remark in filter(None, (converted.remark, on_range)):
                remarks[remark].append(sample.name)
        for remark, names in remarks.items():
            findings.notes.append(f"{len(names):,} image(s) {remark}: {some_of(names, 3)}.")

    def make_records(self, splits: Splits) -> None:
        """Decodes again the rows whose record is missing, or is in another form than their split needs."""
        lacking = []
        for split, rows in splits.items():
            for entry in map(self._entries.__getitem__, rows):
                record = entry.found and entry.found.record
                if not record or record.form != self.storage.form(split):
                    entry.split = split
                    lacking.append(entry)
        if lacking:
            self._convert(lacking, "Storing")
        if failed := next((entry for entry in lacking if entry.problem), None):
            raise HalftoneError(f"{failed.sample.name} can no longer be read: {failed.problem}")

    def record(self, row: int, split: Split) -> Record:
        self.make_records({split: [row]})
        entry = self._entries[row]
        assert entry.found and entry.found.record and entry.content
        return entry.found.record._replace(content=entry.content.read())

    def fingerprint(self, row: int) -> bytes:
        return span.read() if (span := self._entries[row].fingerprint) else b""

    def _scale_deep_images(self, entries: list[_Entry], findings: Findings) -> None:
        extents = [entry.found.extent for entry in entries if entry.found and entry.found.extent]
        if not (deep := [entry for entry in entries if entry.found and entry.found.extent]):
            return
        value_range = self.storage.value_range or choose_range(extents, len(entries) - len(deep))
        self.storage = replace(self.storage, value_range=value_range)
        self._converter = replace(self._converter, storage=self.storage)
        self._convert(deep, "Scaling deep images")
        if value_range:
            findings.notes.append(
                f"{len(deep):,} image(s) have more than 8 bits a channel. In them, {value_range[0]:g} "
                f"becomes black and {value_range[1]:g} white."
            )

    def _convert(self, entries: list[_Entry], title: str) -> None:
        results = process_map(self._converter, map(_Entry.job, entries), len(entries), _load, MAX_PIXELS)
        for entry, result in track(zip(entries, results, strict=True), title, len(entries)):
            if isinstance(result, BadImage):
                entry.problem = str(result)
                continue
            if result.fingerprint and entry.fingerprint is None:
                entry.fingerprint = self._spool.append(result.fingerprint)
            if record := result.record:
                entry.content, record = self._spool.append(record.content), record._replace(content=b"")
            entry.found = result._replace(record=record, fingerprint=b"")


def _load(job: Job) -> Load:
    """The memory that decoding takes, from the header. A file without a readable header takes none."""
    content, pixels = job.content, 0
    if not job.shape and not isinstance(content, BadImage) and (header := header_of(content)):
        pixels = header.width * header.height * (_DEEP_WEIGHT if is_deep(header) else 1)
    return Load(pixels, len(content) if isinstance(content, bytes) else 0)
