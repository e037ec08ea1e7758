"""Decoding images, in one way for preprocessing and for prediction."""

import importlib.util
import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from halftone.core.errors import HalftoneError
from halftone.core.machine import require_extra
from halftone.data.images import deep
from halftone.data.images.deep import ValueRange, is_deep_colour, is_deep_grey, whole_range

MAX_PIXELS = 120_000_000

# Naming the decoders keeps out those that start other programs, such as EPS.
_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "PPM")
_RARER_DECODERS = ("TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# A key for `Image.info`: the pixels are whole, but a plain decoder would refuse the file.
_ENDS_BADLY = "ends badly"
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS is the limit here, and damaged metadata does not harm the pixels.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")
# Pillow refuses a PNG whose colour profile or notes unpack to over 1 MB, as a printer's profile does.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 32 << 20)


class BadImage(HalftoneError):
    """Content that is no whole image. The message is the reason alone; callers add the name."""


@dataclass(frozen=True, slots=True)
class Decoded:
    # Upright RGB.
    image: Image.Image
    # A plain JPEG decoder gives these very pixels: no rotation or colour conversion was needed.
    plain_jpeg: bool = False
    # How the pixels may misrepresent the file, as the end of a sentence that begins "3 image(s)".
    remark: str | None = None

    @property
    def pixels(self) -> np.ndarray:
        return np.array(self.image)


def read_image(path: str | os.PathLike[str], value_range: ValueRange | None = None) -> np.ndarray:
    """The picture as upright height × width × 3 uint8, transparency laid over white."""
    try:
        return decode_image(Path(path).read_bytes(), value_range).pixels
    except OSError as error:
        raise HalftoneError(f"cannot read {path}: {error.strerror}") from None
    except HalftoneError as error:
        raise HalftoneError(f"cannot read {path}: {error}") from None


def decode_image(content: bytes, value_range: ValueRange | None = None) -> Decoded:
    with open_image(content) as image:
        return decode_opened(image, value_range)


def decode_stored(content: bytes) -> np.ndarray:
    """An original in prepared data, which must open even if it would be refused as a new image."""
    with open_image(content) as image:
        return _decode(image, None).pixels


def decode_opened(image: Image.Image, value_range: ValueRange | None = None) -> Decoded:
    with _as_bad_image():
        deep.fix_raw_modes(image)
        loses_low_bytes = deep.loses_low_bytes(image)
    decoded = _decode(image, value_range)
    if loses_low_bytes and 0 < np.asarray(image.convert("RGB")).max() < 16:
        raise BadImage(
            "it uses at most 12 bits of 16, and of this kind of file only the upper 8 can be read, which "
            "leaves it nearly black: save it as a 16-bit RGB PNG"
        )
    return decoded


def _decode(image: Image.Image, value_range: ValueRange | None) -> Decoded:
    with _as_bad_image():
        remark = _remark(image)
        if is_deep_grey(image) or (value_range and is_deep_colour(image)):
            image, values = deep_values(image)
            narrow = _to_8_bits(image, values, value_range)
        else:
            narrow = image
            _load(image)
        turn = _UPRIGHT.get(_orientation(image))
        coloured = _in_srgb(narrow)
        plain_jpeg = image.format == "JPEG" and image.mode in ("RGB", "L") and coloured is image
        rgb = _over_white(coloured)
        upright = rgb if turn is None else rgb.transpose(turn)
    return Decoded(upright, plain_jpeg and turn is None and not image.info.get(_ENDS_BADLY), remark)


def deep_values(image: Image.Image) -> tuple[Image.Image, np.ndarray]:
    """A deep image once it is loaded, and its values as the file holds them."""
    with _as_bad_image():
        if is_deep_grey(image):
            return image, np.asarray(image)
        assert isinstance(image, ImageFile.ImageFile) and image.fp
        image.fp.seek(0)
        first, second = map(open_image, [image.fp.read()] * 2)
        return first, deep.colour_values(first, second)


@contextmanager
def _as_bad_image() -> Iterator[None]:
    try:
        yield
    except (HalftoneError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged data.
        raise BadImage(f"damaged image ({error})") from None


def _remark(image: Image.Image) -> str | None:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        if image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1 or ExifTags.Base.SubIFDs in image.tag_v2:
            return "look like camera raw files, of which only the preview is used; export them as JPEG"
        if image.is_animated:
            return (
                "are TIFFs of several pages, and only the first page is used; save the pages as one RGB image"
            )
    return None


def _load(image: Image.Image) -> None:
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        # Phones write their own data in place of a panorama's end marker. Where the picture itself is cut
        # short, its last pixels are left black or filled with grey.
        image.tile = []  # type: ignore[attr-defined]
        corner = np.asarray(image.crop((image.width - min(image.width, 8), image.height - 1, *image.size)))
        if corner.min() == corner.max() and corner.max() in (0, 127, 128, 255):
            raise
        image.info[_ENDS_BADLY] = True


def _in_srgb(image: Image.Image) -> Image.Image:
    """Through its colour profile, if it has a usable one that is not sRGB."""
    profile = image.info.get("icc_profile")
    transform = _to_srgb(profile, image.mode) if profile and image.mode in ("RGB", "RGBA", "CMYK") else None
    return transform.apply(image) if transform else image


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> "ImageCms.ImageCmsTransform | None":
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in ImageCms.getProfileDescription(source).lower():
            return None
        target = "RGB" if mode == "CMYK" else mode
        # Without its cache of the last pixel, threads can share it.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, target, flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):  # viewers ignore a broken profile too
        return None


def open_image(content: bytes) -> ImageFile.ImageFile:
    """Read only the header. The format comes from the content, never from a name."""
    if not content:
        raise BadImage("empty file")
    try:
        image = identify(io.BytesIO(content))
    except UnidentifiedImageError:
        if content.startswith(tuple(TiffImagePlugin.PREFIXES)):
            raise BadImage(
                "a TIFF that is damaged, or whose kind of samples is not supported: save it with 8 or 16 bits"
            ) from None
        raise BadImage("not a JPEG, PNG, BMP, GIF, TIFF, WebP, AVIF, HEIC, JPEG 2000 or PNM image") from None
    except Image.DecompressionBombError:
        raise BadImage(f"more than the limit of {MAX_PIXELS:,} pixels") from None
    except HalftoneError:
        raise
    except Exception as error:
        raise BadImage(f"damaged image ({error})") from None
    check_size(*image.size)
    deep.fix_raw_modes(image)
    return image


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadImage(f"{width}×{height} is more than the limit of {MAX_PIXELS:,} pixels")
    if not width * height:
        raise BadImage(f"{width}×{height} has no pixels")


def identify(stream: IO[bytes]) -> ImageFile.ImageFile:
    with suppress(UnidentifiedImageError):
        return Image.open(stream, formats=_DECODERS)
    _load_rarer_decoders()
    try:
        return Image.open(stream, formats=[n for n in _RARER_DECODERS if n in Image.OPEN])
    except UnidentifiedImageError:
        stream.seek(4)
        # No BadImage: skipping these would give other data on a machine without the extra.
        if stream.read(4) == b"ftyp" and stream.read(4) in _HEIC_BRANDS:
            require_extra("heic", "a HEIC image", "pillow_heif")
        raise


@lru_cache
def _load_rarer_decoders() -> None:
    """Slow, and which ones Pillow finds depends on how it was built."""
    Image.init()
    if importlib.util.find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()


def _orientation(image: Image.Image) -> int:
    # ImageOps.exif_transpose also rewrites the metadata, which fails on some cameras' files.
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1


def _to_8_bits(image: Image.Image, values: np.ndarray, value_range: ValueRange | None) -> Image.Image:
    """Scale deep values, which Pillow's own conversion would clip to white."""
    _check_range(values, value_range)
    pixels = deep.to_bytes(values, value_range or whole_range(values))
    if "transparency" in image.info:
        clear = values == image.info["transparency"]
        pixels[clear if clear.ndim == 2 else clear.all(2)] = 255
    narrow = Image.fromarray(pixels)
    if image.mode == "RGBA":
        narrow.putalpha(image.getchannel("A"))
    narrow.info["icc_profile"] = image.info.get("icc_profile")
    return narrow


def _check_range(values: np.ndarray, value_range: ValueRange | None) -> None:
    black, white = value_range or whole_range(values)
    if value_range is None:
        low, high = float(values.min()), float(values.max())
        if not black <= low <= high <= white:
            raise BadImage(
                f"values run from {low:g} to {high:g}, outside 0 to {white}: save it with 8 or 16 bits"
            )
        return
    low, high = (float(extreme.reduce(values, axis=None)) for extreme in (np.fmin, np.fmax))
    fractions_among_counts = values.dtype.kind == "f" and low >= 0 and high <= 1 and white - black > 255
    if low < high and (high <= black or low >= white or fractions_among_counts):
        raise BadImage(
            f"values run from {low:g} to {high:g}, so it would be blank: the data's value range is "
            f"{black:g} to {white:g}"
        )


def _over_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def shrunk_size(height: int, width: int, short_side: int) -> tuple[int, int]:
    scale = min(1.0, short_side / min(height, width))
    return round(height * scale), round(width * scale)


def shrink(pixels: np.ndarray, short_side: int) -> np.ndarray:
    """Scale down, keeping the shape, until the shorter side is `short_side`. Never enlarges."""
    if min(pixels.shape[:2]) <= short_side:
        return pixels
    return np.array(shrink_image(Image.fromarray(pixels), short_side))


def shrink_image(image: Image.Image, short_side: int) -> Image.Image:
    if min(image.size) <= short_side:
        return image
    height, width = shrunk_size(image.height, image.width, short_side)
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
