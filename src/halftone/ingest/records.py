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
from halftone.ingest.archives import DAMAGE_ERRORS
from halftone.ingest.samples import Sample

RAW_LIMIT_BYTES = 2 << 30
JPEG_QUALITY = 92
_SMALL_IMAGE_BYTES = 64 * 64 * 3
_MAX_JPEG_SIDE = 65_500
_PROBES = 64

Form = Literal["raw", "lossless", "lossy"]


@dataclass(frozen=True, slots=True)
class Record:
    content: bytes
    height: int
    width: int
    encoding: Encoding


@dataclass(frozen=True)
class Storage:
    short_side: int
    compressed: bool
    # Python's share of the work on such images is so large that threads would only wait for each other.
    small_images: bool

    def form(self, split: Split) -> Form:
        """Validation and test lose nothing, so that evaluation sees what prediction will."""
        if not self.compressed:
            return "raw"
        return "lossy" if split == "train" else "lossless"


def choose_storage(samples: Sequence[Sample], kept: int, settings: DataSettings) -> Storage:
    """Judged from the headers of a few images spread over the data."""
    sizes = []
    for sample in samples[:: max(1, len(samples) // _PROBES)]:
        try:
            height, width = sample.shape[:2] if sample.shape else open_image(_read(sample)).size[::-1]
        except BadImage:
            continue
        height, width = shrunk_size(height, width, settings.short_side)
        sizes.append(height * width * 3)
    each = statistics.fmean(sizes or [0])
    small = each <= _SMALL_IMAGE_BYTES
    too_large = not small and each * kept > RAW_LIMIT_BYTES
    compressed = settings.storage == "jpeg" or (settings.storage == "auto" and too_large)
    return Storage(settings.short_side, compressed, small and settings.short_side > 64)


def convert(sample: Sample, form: Form | None, short_side: int) -> tuple[bytes, Record | None, bool]:
    """The digest of the full-size pixels, the record if a form is asked for, and whether the image is dim."""
    content = _read(sample)
    if sample.shape:
        pixels = np.frombuffer(content, np.uint8).reshape(sample.shape)
        decoded = Decoded(pixels if sample.shape[2] == 3 else pixels.repeat(3, axis=2))
    else:
        decoded = decode_image(content)
    digest = hashlib.sha256(repr(decoded.pixels.shape).encode())
    digest.update(decoded.pixels.data)
    return digest.digest(), _encode(decoded, content, form, short_side) if form else None, decoded.dim


def _read(sample: Sample) -> bytes:
    try:
        return sample.content.read()
    except (OSError, *DAMAGE_ERRORS) as error:
        raise BadImage(getattr(error, "strerror", None) or f"damaged in the archive ({error})") from None


def _encode(decoded: Decoded, original: bytes, form: Form, short_side: int) -> Record:
    pixels = shrink(decoded.pixels, short_side)
    height, width, _ = pixels.shape
    if form == "raw":
        return Record(pixels.tobytes(), height, width, Encoding.RAW)
    if decoded.plain_jpeg and pixels is decoded.pixels:
        return Record(original, height, width, Encoding.JPEG)
    output = io.BytesIO()
    if form == "lossy" and max(height, width) <= _MAX_JPEG_SIDE:
        Image.fromarray(pixels).save(output, "JPEG", quality=JPEG_QUALITY)
        return Record(output.getvalue(), height, width, Encoding.JPEG)
    Image.fromarray(pixels).save(output, "PNG", compress_level=1)
    return Record(output.getvalue(), height, width, Encoding.PNG)
