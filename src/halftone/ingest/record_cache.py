"""What decoding each file gave, kept on this machine, so that adding photos decodes only the new ones."""

import json

import PIL

from halftone.core.files import json_sha256, scratch_dir, write_cache_file
from halftone.formats.packed import Encoding
from halftone.ingest.records import Converted, Form, Record


class RecordCache:
    def __init__(self, code: str, short_side: int) -> None:
        """`code` is a digest of the code that decodes."""
        self._folder = scratch_dir() / "decoded" / json_sha256([code, PIL.__version__, short_side])[:16]

    def get(self, sha256: str, form: Form | None, source: bytes) -> Converted | None:
        try:
            head, _, content = (self._folder / f"{sha256[:2]}/{sha256}.{form}").read_bytes().partition(b"\n")
            digest, remark, length, *shape = json.loads(head)
        except (OSError, ValueError):
            return None
        if len(content) != length:
            return None
        record = Record(content or source, shape[0], shape[1], Encoding(shape[2])) if shape else None
        return Converted(bytes.fromhex(digest), record, remark)

    def put(self, sha256: str, form: Form | None, source: bytes, converted: Converted) -> None:
        record = converted.record
        content = record.content if record and record.content is not source else b""
        shape = [record.height, record.width, record.encoding] if record else []
        head = json.dumps([converted.digest.hex(), converted.remark, len(content), *shape])
        write_cache_file(self._folder / f"{sha256[:2]}/{sha256}.{form}", head.encode() + b"\n" + content)
