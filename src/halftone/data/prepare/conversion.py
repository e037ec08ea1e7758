"""The work on one image, which any process can do: decode it, hash it and make its record. And its cache."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import PIL
from PIL import Image

from halftone.core.files import json_sha256, scratch_dir, write_cache_file
from halftone.data.images.decode import (
    BadImage,
    Decoded,
    decode_image,
    decode_opened,
    deep_values,
    open_image,
    shrink_image,
)
from halftone.data.images.deep import is_deep
from halftone.data.images.pixel_cache import PixelCache
from halftone.data.packed import Encoding, Split
from halftone.data.prepare.records import (
    Converted,
    Form,
    Record,
    Storage,
    bare_pixels,
    content_id,
    encode,
    read_bytes,
)
from halftone.data.prepare.value_range import Extent, extent_of
from halftone.data.readers.samples import Sample
from halftone.data.sources.files import OnDisk

# Up to this size, a process reuses one image's memory for the next.
_ORDINARY_PIXELS = 17_000_000
# A deep image with fewer 8-bit grey levels is hashed by its raw values, or different ones could collide.
_FEWEST_GREY_LEVELS = 8


class Job(NamedTuple):
    # A file is read by the process that decodes it. An archive cannot be shared, so its members come read.
    content: OnDisk | bytes | BadImage
    shape: tuple[int, int, int] | None
    split: Split | None
    # What an earlier pass found, if there was one.
    known: Converted | None = None


class RecordCache:
    """What decoding each file gave, kept on this machine, so that a rerun decodes only new files."""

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


@dataclass(frozen=True)
class Converter:
    storage: Storage
    cache: RecordCache | None
    split_of: Callable[[bytes], Split] | None
    fingerprint: Callable[[np.ndarray], bytes] | None

    def __call__(self, job: Job) -> Converted | BadImage:
        """A deep (over 8-bit) image takes two passes: its scale depends on all the others' values."""
        if isinstance(job.content, BadImage):
            return job.content
        try:
            content = job.content if isinstance(job.content, bytes) else read_bytes(job.content)
            if self.cache is None or job.shape:
                return self._convert(job, content)
            sha256 = job.content.sha256 if isinstance(job.content, OnDisk) else _sha256(content)
            if (converted := self._cached(self.cache, job, sha256, content)) is None:
                converted = self._convert(job, content)
                form = converted.record.form if converted.record else None
                self.cache.put(sha256, self._kind(job, form), content, converted)
        except BadImage as error:
            return BadImage(str(error))  # without the traceback, which holds the pixels
        return converted

    def _form(self, job: Job, digest: bytes) -> Form | None:
        split = job.split or (self.split_of(digest) if self.split_of else None)
        return split and self.storage.form(split)

    def _kind(self, job: Job, form: Form | None) -> str:
        scaled = job.known and job.known.extent
        return f"{form}.{json_sha256(self.storage.value_range)[:16]}" if scaled else str(form)

    def _cached(self, cache: RecordCache, job: Job, sha256: str, content: bytes) -> Converted | None:
        """In the first pass the split is not known yet, so a record of any form will do."""
        if job.known:
            forms = [self._form(job, job.known.digest)]
        else:
            forms = [*dict.fromkeys([self.storage.form(job.split or "train"), *get_args(Form), None])]
        found = (cache.get(sha256, self._kind(job, form), content) for form in forms)
        return next(filter(None, found), None)

    def _convert(self, job: Job, content: bytes) -> Converted:
        extent, value_range = job.known and job.known.extent, self.storage.value_range
        if job.shape:
            decoded = bare_pixels(content, job.shape)
        else:
            with open_image(content) as image:
                _arrange_memory(image.width * image.height)
                if image.format == "JPEG":
                    image.decodermaxblock = 8 << 20  # a photo in one call, and not fifty
                if is_deep(image) and not job.known:
                    return _measured(content)
                decoded = decode_opened(image, value_range)
        digest = job.known.digest if job.known else _digest(decoded)
        form = self._form(job, digest)
        if form is None and self.fingerprint is None:
            return Converted(digest, None, decoded.remark, b"", extent)
        stored = shrink_image(decoded.image, self.storage.short_side)
        pixels, record = np.asarray(stored), None
        if form:
            if self.storage.unpacks:
                PixelCache(value_range).put(content_id(digest), pixels)
            # A reader of the shards would scale a deep original by its type's range.
            original = None if job.shape or (extent and value_range) else content
            record = encode(pixels, original, decoded.plain_jpeg and stored is decoded.image, form)
        fingerprint = self.fingerprint(pixels) if self.fingerprint else b""
        return Converted(digest, record, decoded.remark, fingerprint, extent)


def pixel_digest(sample: Sample, content: bytes, decoded: Decoded) -> bytes:
    """The digest that preprocessing gives this image, whichever range it was `decoded` with."""
    return (
        _measured(content).digest if not sample.shape and is_deep(open_image(content)) else _digest(decoded)
    )


def _arrange_memory(pixels: int) -> None:
    """Fresh memory for each photo would cost a third more time, in page faults.

    Pillow resizes a block to use it again, so kept blocks are small. A huge image gets blocks so large that
    the system takes them back, or every process would come to hold as much as the largest image took.
    """
    blocks, megabytes = (160, 1) if pixels <= _ORDINARY_PIXELS else (0, 64)
    Image.core.set_blocks_max(blocks)
    Image.core.set_block_size(megabytes << 20)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class _PixelHash:
    """A file that hashes the pixels of a PPM, which follow the three lines of its header."""

    def __init__(self, start: bytes) -> None:
        self.digest, self.length, self._header_lines = hashlib.sha256(start), 0, 3

    def write(self, block: bytes) -> None:
        while self._header_lines and block:
            _, line_end, block = block.partition(b"\n")
            self._header_lines -= len(line_end)
        self.digest.update(block)
        self.length += len(block)


def _digest(decoded: Decoded) -> bytes:
    """Of the pixels as an array. They are streamed, as copying a whole photo takes as long as decoding it."""
    width, height = decoded.image.size
    pixels = _PixelHash(repr((height, width, 3)).encode())
    decoded.image.save(pixels, "PPM")  # type: ignore[arg-type]
    assert pixels.length == height * width * 3
    return pixels.digest.digest()


def _measured(content: bytes) -> Converted:
    """A deep image's extent, and a digest that does not depend on the data's range."""
    values = deep_values(open_image(content))[1]
    extent = extent_of(values)
    if extent.white:
        plain = decode_image(content)
        if np.count_nonzero(plain.image.convert("L").histogram()) >= _FEWEST_GREY_LEVELS:
            return Converted(_digest(plain), None, None, b"", extent)
    # The picture adds what the values lack: its rotation, transparency and colour profile.
    own_range = extent.low, extent.high if extent.high > extent.low else extent.low + 1 + abs(extent.low)
    digest = hashlib.sha256(_digest(decode_image(content, own_range)))
    digest.update(values.astype("<f4", order="C").data)
    return Converted(digest.digest(), None, None, b"", extent)
