"""Decoding images, in one way for preprocessing and for prediction."""

import io
import os
import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin, UnidentifiedImageError

from halftone.core.errors import HalftoneError

MAX_PIXELS = 120_000_000

# Naming the decoders keeps out those that start other programs, such as EPS.
_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "PPM")
_RARER_DECODERS = ("TIFF", "WEBP", "AVIF", "HEIF", "JPEG2000")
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


class BadImage(HalftoneError):
    """Content that is no whole image. The message is the reason alone; callers add the name."""


@dataclass(frozen=True, slots=True)
class Decoded:
    pixels: np.ndarray
    # A plain JPEG decoder gives these very pixels: no rotation or colour conversion was needed.
    plain_jpeg: bool = False
    # How the pixels may misrepresent the file, to follow "These images".
    remark: str | None = None


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """The picture as upright height × width × 3 uint8, transparency laid over white."""
    try:
        return decode_image(Path(path).read_bytes()).pixels
    except OSError as error:
        raise HalftoneError(f"cannot read {path}: {error.strerror}") from None
    except BadImage as error:
        raise HalftoneError(f"cannot read {path}: {error}") from None


def decode_image(content: bytes) -> Decoded:
    with open_image(content) as image:
        return decode_opened(image)


def decode_opened(image: Image.Image) -> Decoded:
    try:
        remark, deep = _remark(image), any(";16" in str(tile.args) for tile in getattr(image, "tile", []))
        _load(image)
        turn = _UPRIGHT.get(_orientation(image))
        narrow, dim = _to_8_bits(image)
        coloured = _in_srgb(narrow)
        plain_jpeg = image.format == "JPEG" and image.mode in ("RGB", "L") and coloured is image
        rgb = _over_white(coloured)
        pixels = np.array(rgb if turn is None else rgb.transpose(turn))
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged data.
        raise BadImage(f"damaged image ({error})") from None
    # Of 16-bit colour, Pillow keeps the high byte.
    if dim or (deep and narrow is image and 0 < pixels.max() < 16):
        remark = "use at most 12 bits of 16 and come out nearly black; rescale them to the full range"
    return Decoded(pixels, plain_jpeg and turn is None and not image.info.get(_ENDS_BADLY), remark)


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
    except (OSError, ImageCms.PyCMSError):  # viewers pass over a broken profile too
        return None


def open_image(content: bytes) -> Image.Image:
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
    except Exception as error:
        raise BadImage(f"damaged image ({error})") from None
    check_size(*image.size)
    return image


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadImage(f"{width}×{height} is more than the limit of {MAX_PIXELS:,} pixels")
    if not width * height:
        raise BadImage(f"{width}×{height} has no pixels")


def identify(stream: IO[bytes]) -> Image.Image:
    try:
        return Image.open(stream, formats=_DECODERS)
    except UnidentifiedImageError:
        _load_rarer_decoders()
        return Image.open(stream, formats=[n for n in _RARER_DECODERS if n in Image.OPEN])


@lru_cache
def _load_rarer_decoders() -> None:
    """Slow, and which ones Pillow finds depends on how it was built."""
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener()


def _orientation(image: Image.Image) -> int:
    # ImageOps.exif_transpose also rewrites the metadata, which fails on some cameras' files.
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1


def _to_8_bits(image: Image.Image) -> tuple[Image.Image, bool]:
    """Scale deep greys, which Pillow's own conversion would clip to white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image, False
    values = np.asarray(image).astype(np.float32)
    low, high = float(values.min()), float(values.max())
    white = 1 if image.mode == "F" else 65535
    if not 0 <= low <= high <= white:
        raise BadImage(
            f"values run from {low:g} to {high:g}, outside 0 to {white}: save it with 8 or 16 bits"
        )
    grey = np.rint(values * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey), white > 1 and 0 < high < 4096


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
    height, width = shrunk_size(pixels.shape[0], pixels.shape[1], short_side)
    return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3))
