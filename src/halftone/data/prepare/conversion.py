"""The work on one image, which any process can do: decode it, hash it, and make its record for a shard."""

import hashlib
import io
import json
import statistics
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
import PIL
from PIL import Image
from PIL.PngImagePlugin import putchunk

from halftone.config.data import DataSettings
from halftone.core.files import json_sha256, scratch_dir, write_cache_file
from halftone.data.images import decode
from halftone.data.images.decode import BadImage, Decoded, decode_image, open_image
from halftone.data.images.deep import ValueRange, is_deep
from halftone.data.images.pixel_cache import PixelCache
from halftone.data.packed import Encoding, Split
from halftone.data.prepare.value_range import Extent, extent_of
from halftone.data.readers.samples import Sample
from halftone.data.sources.archives import DAMAGE_ERRORS
from halftone.data.sources.files import Content, OnDisk

RAW_LIMIT_BYTES = 2 << 30
JPEG_QUALITY = 92
_SMALL_IMAGE_BYTES = 64 * 64 * 3
_MAX_JPEG_SIDE = 65_500
_PROBES = 64
# A photo's PNG is hardly ever below this share of its raw size, so a smaller file is kept as it is.
_PNG_SHARE = 0.4
_UP_FILTER, _EIGHT_BIT_RGB = 2, bytes([8, 2, 0, 0, 0])

Form = Literal["raw", "lossless", "lossy"]

# Up to this size, a process reuses one image's memory for the next.
_ORDINARY_PIXELS = 17_000_000
# A deep image with fewer 8-bit grey levels is hashed by its raw values, or different ones could collide.
_FEWEST_GREY_LEVELS = 8


class Record(NamedTuple):
    content: bytes
    height: int
    width: int
    encoding: Encoding
    form: Form


class Converted(NamedTuple):
    # Of the full-size pixels.
    digest: bytes
    # Only of a deep image.
    extent: Extent | None
    remark: str | None = None
    fingerprint: bytes = b""
    record: Record | None = None

    def save(self, file: Path, source: bytes) -> None:
        """A line of JSON, and then the record's bytes unless they are the `source` file's."""
        digest, extent, remark, fingerprint, record = self
        content = record.content if record and record.content is not source else b""
        head = [digest.hex(), extent, remark, fingerprint.hex(), len(content), record and record[1:]]
        write_cache_file(file, json.dumps(head).encode() + b"\n" + content)

    @classmethod
    def load(cls, file: Path, source: bytes) -> Self | None:
        with suppress(OSError, ValueError):
            head, _, content = file.read_bytes().partition(b"\n")
            digest, extent, remark, fingerprint, length, fields = json.loads(head)
            if len(content) == length:
                extent, record = extent and Extent(*extent), fields and Record(content or source, *fields)
                return cls(bytes.fromhex(digest), extent, remark, bytes.fromhex(fingerprint), record)
        return None


@dataclass(frozen=True)
class Storage:
    short_side: int
    train_form: Form
    value_range: ValueRange | None = None

    def form(self, split: Split) -> Form:
        """Validation and test lose nothing, so that evaluation sees what prediction will."""
        return "lossless" if self.train_form == "lossy" and split != "train" else self.train_form

    @property
    def unpacks(self) -> bool:
        return self.train_form == "lossless"


def content_id(digest: bytes) -> str:
    return digest[:8].hex()


def choose_storage(samples: Sequence[Sample], kept: int, settings: DataSettings) -> Storage:
    """Judged from the headers of a few images spread over the data."""
    sizes = []
    for sample in samples[:: max(1, len(samples) // _PROBES)]:
        if sample.shape:
            height, width, _ = sample.shape
        elif header := header_of(sample.content):
            height, width = header.height, header.width
        else:
            continue
        height, width = decode.shrunk_size(height, width, settings.short_side)
        sizes.append(height * width * 3)
    each = statistics.fmean(sizes or [0])
    small = each <= _SMALL_IMAGE_BYTES
    form: Form = "raw" if small else "lossy" if each * kept > RAW_LIMIT_BYTES else "lossless"
    forms: dict[str, Form] = {"auto": form, "raw": "raw", "jpeg": "lossy"}
    return Storage(settings.short_side, forms[settings.storage], settings.value_range)


def header_of(content: Content | bytes) -> Image.Image | None:
    """An image whose size and mode can be read, but not its pixels. None for a bad one."""
    with suppress(Exception):  # Pillow raises many types on damaged data.
        if isinstance(content, OnDisk):
            # Without the checksum, which would read the whole file.
            with (content.root / content.path).open("rb") as stream:
                decode.check_size(*(image := decode.identify(stream)).size)
            return image
        return open_image(content if isinstance(content, bytes) else content.read())
    return None


def decode_and_hash(sample: Sample, value_range: ValueRange | None) -> tuple[Decoded, bytes]:
    """The picture in that range, and the digest that preprocessing gives it in any range."""
    content = read_content(sample.content)
    decoded = bare_pixels(content, sample.shape) if sample.shape else decode_image(content, value_range)
    deep = not sample.shape and is_deep(open_image(content))
    return decoded, _measured(content).digest if deep else _digest(decoded)


def bare_pixels(content: bytes, shape: tuple[int, int, int]) -> Decoded:
    height, width, channels = shape
    image = Image.frombytes("RGB" if channels == 3 else "L", (width, height), content)
    return Decoded(image if channels == 3 else image.convert("RGB"))


def read_content(content: Content) -> bytes:
    try:
        return content.read()
    except FileNotFoundError:
        raise BadImage("a broken link, or a file that has gone") from None
    except (OSError, *DAMAGE_ERRORS) as error:
        raise BadImage(getattr(error, "strerror", None) or f"damaged in the archive ({error})") from None


def encode(pixels: np.ndarray, original: bytes | None, untouched: bool, form: Form) -> Record:
    """The smallest record that the form allows. `untouched`: `original` is a JPEG of exactly these pixels."""
    height, width, _ = pixels.shape
    if form == "raw":
        return Record(pixels.tobytes(), height, width, Encoding.RAW, form)
    if original and untouched:
        return Record(original, height, width, Encoding.JPEG, form)
    if form == "lossy" and max(height, width) <= _MAX_JPEG_SIDE:
        Image.fromarray(pixels).save(output := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
        return Record(output.getvalue(), height, width, Encoding.JPEG, form)
    if not original or len(original) > _PNG_SHARE * pixels.size:
        png = _png(pixels)
        if not original or len(png) < len(original):
            return Record(png, height, width, Encoding.PNG, form)
    return Record(original, height, width, Encoding.ORIGINAL, form)


def _png(pixels: np.ndarray) -> bytes:
    """Each row as its difference from the one above. Pillow tries every filter, in three times the time."""
    height, width, _ = pixels.shape
    rows = pixels.reshape(height, -1)
    lines = np.insert(rows, 0, _UP_FILTER, axis=1)
    lines[1:, 1:] -= rows[:-1]
    packer, output = zlib.compressobj(1, strategy=zlib.Z_RLE), io.BytesIO()
    output.write(b"\x89PNG\r\n\x1a\n")
    putchunk(output, b"IHDR", width.to_bytes(4), height.to_bytes(4), _EIGHT_BIT_RGB)
    putchunk(output, b"IDAT", packer.compress(lines.data), packer.flush())
    putchunk(output, b"IEND")
    return output.getvalue()


class Job(NamedTuple):
    # A file is read by the process that decodes it. An archive cannot be shared, so its members come read.
    content: OnDisk | bytes | BadImage
    shape: tuple[int, int, int] | None
    split: Split | None
    # What an earlier pass found, if there was one.
    known: Converted | None = None


def cache_folder(code: str, short_side: int) -> Path:
    """`code` is a digest of the code that decodes."""
    return scratch_dir() / "decoded" / json_sha256([code, PIL.__version__, short_side])[:16]


@dataclass(frozen=True)
class Converter:
    """It is sent to other processes, so its functions must be picklable."""

    storage: Storage
    # Keeps what decoding each file gave on this machine, so that a rerun decodes only new files.
    cache: Path | None = None
    # Guesses the split from the digest, for a job that names none.
    split_of: Callable[[bytes], Split] | None = None
    # Is given the picture at its stored size.
    fingerprint: Callable[[np.ndarray], bytes] | None = None

    def __call__(self, job: Job) -> Converted | BadImage:
        """A deep (over 8-bit) image takes two passes: its scale depends on all the others' values."""
        if isinstance(job.content, BadImage):
            return job.content
        try:
            content = job.content if isinstance(job.content, bytes) else read_content(job.content)
            if self.cache is None or job.shape:
                return self._convert(job, content)
            return self._convert_once(job, content, self.cache)
        except BadImage as error:
            return BadImage(str(error))  # without the traceback, which holds the pixels

    def _form(self, job: Job, digest: bytes) -> Form | None:
        split = job.split or (self.split_of(digest) if self.split_of else None)
        return split and self.storage.form(split)

    def _convert_once(self, job: Job, content: bytes, cache: Path) -> Converted:
        """An image has a file in the cache for each form, and a deep one for each range too."""
        sha256 = getattr(job.content, "sha256", None) or hashlib.sha256(content).hexdigest()
        scale = f".{json_sha256(self.storage.value_range)[:16]}" if job.known and job.known.extent else ""
        stem = f"{sha256[:2]}/{sha256}{scale}"
        # In the first pass the split is not known yet, so a record of any form will do.
        any_form = dict.fromkeys([self.storage.form(job.split or "train"), *get_args(Form), None])
        for form in [self._form(job, job.known.digest)] if job.known else any_form:
            if cached := Converted.load(cache / f"{stem}.{form}", content):
                return cached
        converted = self._convert(job, content)
        converted.save(cache / f"{stem}.{converted.record and converted.record.form}", content)
        return converted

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
                decoded = decode.decode_opened(image, value_range)
        digest = job.known.digest if job.known else _digest(decoded)
        form = self._form(job, digest)
        if form is None and self.fingerprint is None:
            return Converted(digest, extent, decoded.remark)
        stored = decode.shrink_image(decoded.image, self.storage.short_side)
        pixels, record = np.asarray(stored), None
        if form:
            if self.storage.unpacks:
                PixelCache(value_range).put(content_id(digest), pixels)
            # A reader of the shards would scale a deep original by its type's range.
            original = None if job.shape or (extent and value_range) else content
            record = encode(pixels, original, decoded.plain_jpeg and stored is decoded.image, form)
        fingerprint = self.fingerprint(pixels) if self.fingerprint else b""
        return Converted(digest, extent, decoded.remark, fingerprint, record)


def _arrange_memory(pixels: int) -> None:
    """Fresh memory for each photo would cost a third more time, in page faults.

    Pillow resizes a block to use it again, so kept blocks are small. A huge image gets blocks so large that
    the system takes them back, or every process would come to hold as much as the largest image took.
    """
    blocks, megabytes = (160, 1) if pixels <= _ORDINARY_PIXELS else (0, 64)
    Image.core.set_blocks_max(blocks)
    Image.core.set_block_size(megabytes << 20)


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
    values = decode.deep_values(open_image(content))[1]
    extent = extent_of(values)
    if extent.white:
        plain = decode_image(content)
        if np.count_nonzero(plain.image.convert("L").histogram()) >= _FEWEST_GREY_LEVELS:
            return Converted(_digest(plain), extent)
    # The picture adds what the values lack: its rotation, transparency and colour profile.
    full_range = extent.low, extent.high if extent.high > extent.low else extent.low + 1 + abs(extent.low)
    digest = hashlib.sha256(_digest(decode_image(content, full_range)))
    digest.update(values.astype("<f4", order="C").data)
    return Converted(digest.digest(), extent)
