"""The one pass over all the images: each is decoded in full, hashed, and its record set aside on disk."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from halftone.core.errors import HalftoneError
from halftone.formats.images import MAX_PIXELS, BadImage, open_image
from halftone.formats.packed import Encoding, Split
from halftone.ingest.parallel import Budget, parallel_map, usable_threads
from halftone.ingest.progress import progress
from halftone.ingest.record_cache import RecordCache
from halftone.ingest.records import Converted, Form, Record, Storage, convert, read_content
from halftone.ingest.samples import Findings, Sample, some_of
from halftone.ingest.source_files import OnDisk
from halftone.ingest.splits import Splits
from halftone.ingest.spool import Span, Spool


@dataclass(frozen=True, slots=True)
class _SetAside:
    form: Form
    span: Span
    height: int
    width: int
    encoding: Encoding


class DecodedSamples:
    """The samples that could be decoded, with their digests and records.

    A record's form depends on its split, and splits depend on the duplicates that only decoding reveals. So
    records are made for the `expected` splits, and the few samples that end up elsewhere are decoded again.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        expected: Splits,
        storage: Storage,
        findings: Findings,
        cache: RecordCache | None,
    ) -> None:
        self.samples: list[Sample] = []
        self.digests: list[bytes] = []
        self.storage = storage
        self._set_aside: list[_SetAside | None] = []
        self._spool, self._cache, self._pixels_in_memory = Spool(), cache, Budget(MAX_PIXELS)
        self._threads = 1 if storage.small_images else usable_threads()
        forms: list[Form | None] = [None] * len(samples)
        for split, rows in expected.items():
            for row in rows:
                forms[row] = storage.form(split)
        self._decode_all(samples, forms, findings)

    def record(self, row: int, split: Split) -> Record:
        form, ready = self.storage.form(split), self._set_aside[row]
        if ready and ready.form == form:
            return Record(ready.span.read(), ready.height, ready.width, ready.encoding)
        try:
            record = self._convert(self.samples[row], form).record
        except BadImage as error:
            raise HalftoneError(f"{self.samples[row].name} can no longer be read: {error}") from None
        assert record is not None
        return record

    def _decode_all(self, samples: Sequence[Sample], forms: list[Form | None], findings: Findings) -> None:
        def attempt(row: int) -> Converted | str:
            try:
                return self._convert(samples[row], forms[row])
            except BadImage as error:
                return str(error)

        remarks = defaultdict(list)
        with progress("Decoding", len(samples)) as show:
            for row, result in enumerate(parallel_map(attempt, range(len(samples)), self._threads)):
                show(row + 1)
                if isinstance(result, str):
                    findings.lines["skipped"].append(f"{samples[row].name}: {result}")
                    continue
                self.samples.append(samples[row])
                self.digests.append(result.digest)
                self._set_aside.append(self._put_aside(result.record, forms[row]))
                if result.remark:
                    remarks[result.remark].append(samples[row].name)
        for remark, names in remarks.items():
            findings.notes.append(f"{len(names):,} image(s) {remark}: {some_of(names, 3)}.")

    def _convert(self, sample: Sample, form: Form | None) -> Converted:
        content = read_content(sample)
        if self._cache is None or sample.shape:
            return self._decode(sample, content, form)
        sha256 = (
            sample.content.sha256
            if isinstance(sample.content, OnDisk)
            else hashlib.sha256(content).hexdigest()
        )
        if (converted := self._cache.get(sha256, form, content)) is None:
            self._cache.put(sha256, form, content, converted := self._decode(sample, content, form))
        return converted

    def _decode(self, sample: Sample, content: bytes, form: Form | None) -> Converted:
        if self._threads == 1 or sample.shape:
            return convert(sample, content, form, self.storage)
        width, height = open_image(content).size
        with self._pixels_in_memory.share(width * height):
            return convert(sample, content, form, self.storage)

    def _put_aside(self, record: Record | None, form: Form | None) -> _SetAside | None:
        if record is None or form is None:
            return None
        return _SetAside(
            form, self._spool.append(record.content), record.height, record.width, record.encoding
        )
