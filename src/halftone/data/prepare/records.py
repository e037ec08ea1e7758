"""Turning a sample into the bytes that a shard holds."""

import io
import statistics
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import putchunk

from halftone.config.data import DataSettings
from halftone.data.images.decode import (
    BadImage,
    Decoded,
    check_size,
    decode_image,
    identify,
    open_image,
    shrunk_size,
)
from halftone.data.images.deep import ValueRange
from halftone.data.packed import Encoding, Split
from halftone.data.prepare.value_range import Extent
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


@dataclass(frozen=True, slots=True)
class Record:
    content: bytes
    height: int
    width: int
    encoding: Encoding
    form: Form


class Converted(NamedTuple):
    # Of the full-size pixels.
    digest: bytes
    record: Record | None
    remark: str | None
    fingerprint: bytes
    # Only of a deep image.
    extent: Extent | None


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
        height, width = shrunk_size(height, width, settings.short_side)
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
                check_size(*(image := identify(stream)).size)
            return image
        return open_image(content if isinstance(content, bytes) else content.read())
    return None


def decode_sample(sample: Sample, content: bytes, value_range: ValueRange | None = None) -> Decoded:
    return bare_pixels(content, sample.shape) if sample.shape else decode_image(content, value_range)


def bare_pixels(content: bytes, shape: tuple[int, int, int]) -> Decoded:
    height, width, channels = shape
    image = Image.frombytes("RGB" if channels == 3 else "L", (width, height), content)
    return Decoded(image if channels == 3 else image.convert("RGB"))


def read_content(sample: Sample) -> bytes:
    return read_bytes(sample.content)


def read_bytes(content: Content) -> bytes:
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
