"""The pass over all the images: each is decoded in full, hashed, and its record spooled to disk."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.core.progress import track
from halftone.data.images.decode import MAX_PIXELS, BadImage
from halftone.data.images.deep import is_deep
from halftone.data.packed import Split
from halftone.data.prepare.conversion import (
    Converted,
    Converter,
    Job,
    Record,
    RecordCache,
    Storage,
    header_of,
    read_content,
)
from halftone.data.prepare.parallel import Load, process_map
from halftone.data.prepare.value_range import choose_range, remark_on
from halftone.data.readers.samples import Findings, Sample, some_of
from halftone.data.sources.files import OnDisk, Span, Spool

# A deep image's values, and their floats, take about this many times the memory of an ordinary one.
_DEEP_WEIGHT = 4


@dataclass(slots=True)
class _Entry:
    sample: Sample
    split: Split | None
    # Without its record and fingerprint. Their bytes are in the spool, to keep memory flat.
    found: Converted | None = None
    record: Record | None = None
    content: Span | None = None
    fingerprint: Span | None = None
    problem: str | None = None


class DecodedSamples:
    """The samples that could be decoded, with their digests, fingerprints and records.

    A record's form depends on its split, and splits depend on what only decoding reveals. So records are made
    for the `expected` splits or, for the other rows, for the `split_of` their digests. The few samples that
    end up elsewhere are decoded again. `split_of` and `fingerprint` run in other processes, so they must be
    picklable. A fingerprint is taken of the picture at its stored size.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        expected: dict[Split, list[int]],
        storage: Storage,
        findings: Findings,
        cache: RecordCache | None,
        split_of: Callable[[bytes], Split] | None = None,
        fingerprint: Callable[[np.ndarray], bytes] | None = None,
    ) -> None:
        self._spool, self._converter = Spool(), Converter(storage, cache, split_of, fingerprint)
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

    @property
    def storage(self) -> Storage:
        return self._converter.storage

    def make_records(self, splits: dict[Split, list[int]]) -> None:
        """Decodes again the rows whose record is missing, or is in another form than their split needs."""
        lacking = []
        for split, rows in splits.items():
            for entry in map(self._entries.__getitem__, rows):
                if entry.record is None or entry.record.form != self.storage.form(split):
                    entry.split = split
                    lacking.append(entry)
        if lacking:
            self._convert(lacking, "Storing")
        if failed := next((entry for entry in lacking if entry.problem), None):
            raise HalftoneError(f"{failed.sample.name} can no longer be read: {failed.problem}")

    def record(self, row: int, split: Split) -> Record:
        self.make_records({split: [row]})
        entry = self._entries[row]
        assert entry.record and entry.content
        return replace(entry.record, content=entry.content.read())

    def fingerprint(self, row: int) -> bytes:
        return span.read() if (span := self._entries[row].fingerprint) else b""

    def _scale_deep_images(self, entries: list[_Entry], findings: Findings) -> None:
        extents = [entry.found.extent for entry in entries if entry.found and entry.found.extent]
        if not (deep := [entry for entry in entries if entry.found and entry.found.extent]):
            return
        value_range = self.storage.value_range or choose_range(extents, len(entries) - len(deep))
        self._converter = replace(self._converter, storage=replace(self.storage, value_range=value_range))
        self._convert(deep, "Scaling deep images")
        if value_range:
            findings.notes.append(
                f"{len(deep):,} image(s) have more than 8 bits a channel. In them, {value_range[0]:g} "
                f"becomes black and {value_range[1]:g} white."
            )

    def _convert(self, entries: list[_Entry], title: str) -> None:
        results = process_map(self._converter, _jobs(entries), len(entries), _load, MAX_PIXELS)
        for entry, result in track(zip(entries, results, strict=True), title, len(entries)):
            if isinstance(result, BadImage):
                entry.problem = str(result)
                continue
            entry.found = result._replace(record=None, fingerprint=b"")
            if result.fingerprint and entry.fingerprint is None:
                entry.fingerprint = self._spool.append(result.fingerprint)
            if result.record:
                entry.record = replace(result.record, content=b"")
                entry.content = self._spool.append(result.record.content)


def _jobs(entries: list[_Entry]) -> Iterator[Job]:
    for entry in entries:
        sample = entry.sample
        content: OnDisk | bytes | BadImage
        try:
            content = sample.content if isinstance(sample.content, OnDisk) else read_content(sample)
        except BadImage as error:
            content = error
        yield Job(content, sample.shape, entry.split, entry.found)


def _load(job: Job) -> Load:
    """The memory that decoding takes, from the header. A file without a readable header takes none."""
    content, pixels = job.content, 0
    if not job.shape and not isinstance(content, BadImage) and (header := header_of(content)):
        pixels = header.width * header.height * (_DEEP_WEIGHT if is_deep(header) else 1)
    return Load(pixels, len(content) if isinstance(content, bytes) else 0)
