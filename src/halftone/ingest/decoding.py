"""The one pass over all the images: each is decoded in full, hashed, and its record set aside on disk."""

from collections.abc import Sequence
from dataclasses import dataclass

from halftone.core.errors import HalftoneError
from halftone.formats.images import BadImage
from halftone.formats.packed import Encoding, Split
from halftone.ingest.parallel import parallel_map, usable_threads
from halftone.ingest.progress import progress
from halftone.ingest.records import Form, Record, Storage, convert
from halftone.ingest.samples import Findings, Sample, some_of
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
        self, samples: Sequence[Sample], expected: Splits, storage: Storage, findings: Findings
    ) -> None:
        self.samples: list[Sample] = []
        self.digests: list[bytes] = []
        self.storage = storage
        self._set_aside: list[_SetAside | None] = []
        self._spool = Spool()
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
            _, record, _ = convert(self.samples[row], form, self.storage.short_side)
        except BadImage as error:
            raise HalftoneError(f"{self.samples[row].name} can no longer be read: {error}") from None
        assert record is not None
        return record

    def _decode_all(self, samples: Sequence[Sample], forms: list[Form | None], findings: Findings) -> None:
        def attempt(row: int) -> tuple[bytes, Record | None, bool] | str:
            try:
                return convert(samples[row], forms[row], self.storage.short_side)
            except BadImage as error:
                return str(error)

        dim = []
        threads = 1 if self.storage.small_images else usable_threads()
        with progress("Decoding", len(samples)) as show:
            for row, result in enumerate(parallel_map(attempt, range(len(samples)), threads)):
                show(row + 1)
                if isinstance(result, str):
                    findings.lines["skipped"].append(f"{samples[row].name}: {result}")
                    continue
                digest, record, is_dim = result
                self.samples.append(samples[row])
                self.digests.append(digest)
                self._set_aside.append(self._put_aside(record, forms[row]))
                if is_dim:
                    dim.append(samples[row].name)
        if dim:
            findings.notes.append(
                f"{len(dim):,} 16-bit image(s) use at most 12 bits and come out nearly black; "
                f"rescale them to the full range: {some_of(dim, 3)}."
            )

    def _put_aside(self, record: Record | None, form: Form | None) -> _SetAside | None:
        if record is None or form is None:
            return None
        return _SetAside(
            form, self._spool.append(record.content), record.height, record.width, record.encoding
        )
