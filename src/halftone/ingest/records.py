"""Turning a sample into the bytes that a shard holds."""

import hashlib
import io
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from halftone.config.data import DataSettings
from halftone.formats.images import BadImage, Decoded, decode_image, open_image, shrink, shrunk_size
from halftone.formats.packed import Encoding, Split
from halftone.formats.pixel_cache import PixelCache
from halftone.ingest.archives import DAMAGE_ERRORS
from halftone.ingest.samples import Sample

RAW_LIMIT_BYTES = 2 << 30
JPEG_QUALITY = 92
_SMALL_IMAGE_BYTES = 64 * 64 * 3
_MAX_JPEG_SIDE = 65_500
_PROBES = 64
# Of the raw pixels. A photo's PNG is hardly ever smaller, so a file below this is kept without trying.
_PNG_SHARE = 0.4

Form = Literal["raw", "lossless", "lossy"]


@dataclass(frozen=True, slots=True)
class Record:
    content: bytes
    height: int
    width: int
    encoding: Encoding


@dataclass(frozen=True, slots=True)
class Converted:
    # Of the full-size pixels.
    digest: bytes
    record: Record | None
    remark: str | None


@dataclass(frozen=True)
class Storage:
    short_side: int
    train_form: Form
    # Python's share of the work on such images is so large that threads would only wait for each other.
    small_images: bool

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
        try:
            height, width = sample.shape[:2] if sample.shape else open_image(read_content(sample)).size[::-1]
        except BadImage:
            continue
        height, width = shrunk_size(height, width, settings.short_side)
        sizes.append(height * width * 3)
    each = statistics.fmean(sizes or [0])
    small = each <= _SMALL_IMAGE_BYTES
    form: Form = "raw" if small else "lossy" if each * kept > RAW_LIMIT_BYTES else "lossless"
    forms: dict[str, Form] = {"auto": form, "raw": "raw", "jpeg": "lossy"}
    return Storage(settings.short_side, forms[settings.storage], small and settings.short_side > 64)


def convert(sample: Sample, content: bytes, form: Form | None, storage: Storage) -> Converted:
    """With a record if a form is asked for."""
    decoded = decode_sample(sample, content)
    digest = hashlib.sha256(repr(decoded.pixels.shape).encode())
    digest.update(decoded.pixels.data)
    if form is None:
        return Converted(digest.digest(), None, decoded.remark)
    pixels = shrink(decoded.pixels, storage.short_side)
    if storage.unpacks:
        PixelCache().put(content_id(digest.digest()), pixels)
    untouched = decoded.plain_jpeg and pixels is decoded.pixels
    record = _encode(pixels, None if sample.shape else content, untouched, form)
    return Converted(digest.digest(), record, decoded.remark)


def decode_sample(sample: Sample, content: bytes) -> Decoded:
    if not sample.shape:
        return decode_image(content)
    pixels = np.frombuffer(content, np.uint8).reshape(sample.shape)
    return Decoded(pixels if sample.shape[2] == 3 else pixels.repeat(3, axis=2))


def read_content(sample: Sample) -> bytes:
    try:
        return sample.content.read()
    except FileNotFoundError:
        raise BadImage("a broken link, or a file that has gone") from None
    except (OSError, *DAMAGE_ERRORS) as error:
        raise BadImage(getattr(error, "strerror", None) or f"damaged in the archive ({error})") from None


def _encode(pixels: np.ndarray, original: bytes | None, untouched: bool, form: Form) -> Record:
    height, width, _ = pixels.shape
    if form == "raw":
        return Record(pixels.tobytes(), height, width, Encoding.RAW)
    if original and untouched:
        return Record(original, height, width, Encoding.JPEG)
    output = io.BytesIO()
    if form == "lossy" and max(height, width) <= _MAX_JPEG_SIDE:
        Image.fromarray(pixels).save(output, "JPEG", quality=JPEG_QUALITY)
        return Record(output.getvalue(), height, width, Encoding.JPEG)
    if not original or len(original) > _PNG_SHARE * pixels.size:
        Image.fromarray(pixels).save(output, "PNG", compress_level=1)
        if not original or output.tell() < len(original):
            return Record(output.getvalue(), height, width, Encoding.PNG)
    return Record(original, height, width, Encoding.ORIGINAL)
