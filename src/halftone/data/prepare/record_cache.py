"""What decoding each file gave, kept on this machine, so that adding photos decodes only the new ones."""

import json
from pathlib import Path

import PIL

from halftone.core.files import json_sha256, scratch_dir, write_cache_file
from halftone.data.packed import Encoding
from halftone.data.prepare.records import Converted, Record
from halftone.data.prepare.value_range import Extent


class RecordCache:
    def __init__(self, code: str, short_side: int) -> None:
        """`code` is a digest of the code that decodes."""
        self._folder = scratch_dir() / "decoded" / json_sha256([code, PIL.__version__, short_side])[:16]

    def get(self, sha256: str, kind: str, source: bytes) -> Converted | None:
        """`kind` tells apart what one file can give: its forms, and for a deep image its ranges."""
        try:
            head, _, content = self._path(sha256, kind).read_bytes().partition(b"\n")
            digest, remark, fingerprint, extent, length, shape = json.loads(head)
        except (OSError, ValueError):
            return None
        if len(content) != length:
            return None
        record = shape and Record(content or source, shape[0], shape[1], Encoding(shape[2]), shape[3])
        return Converted(
            bytes.fromhex(digest), record, remark, bytes.fromhex(fingerprint), extent and Extent(*extent)
        )

    def put(self, sha256: str, kind: str, source: bytes, converted: Converted) -> None:
        record = converted.record
        content = record.content if record and record.content is not source else b""
        shape = record and [record.height, record.width, record.encoding, record.form]
        known = [converted.digest.hex(), converted.remark, converted.fingerprint.hex(), converted.extent]
        head = json.dumps([*known, len(content), shape])
        write_cache_file(self._path(sha256, kind), head.encode() + b"\n" + content)

    def _path(self, sha256: str, kind: str) -> Path:
        return self._folder / f"{sha256[:2]}/{sha256}.{kind}"
