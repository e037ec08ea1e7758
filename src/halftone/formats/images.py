"""Finding and decoding images, in one way for preprocessing and for prediction."""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from halftone.core.errors import HalftoneError

MAX_PIXELS = 120_000_000

# HEIC and camera raw files cannot be decoded. They count as images, to be reported and not passed over.
_UNSUPPORTED_SUFFIXES = {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm"}
IMAGE_SUFFIXES = _UNSUPPORTED_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
}
_LEFTOVER_SUFFIXES = {".bak", ".tmp", ".part", ".crdownload", ".thm"}
# Naming the decoders keeps out those that start other programs, such as EPS.
_DECODERS = ("JPEG", "PNG", "BMP", "GIF", "PPM")
_RARER_DECODERS = ("TIFF", "WEBP", "AVIF", "JPEG2000")
_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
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
    # A 16-bit image that uses at most 12 bits, and so came out nearly black.
    dim: bool = False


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
        try:
            image.load()
            turn = _UPRIGHT.get(_orientation(image))
            plain_jpeg = image.format == "JPEG" and image.mode in ("RGB", "L") and turn is None
            narrow, dim = _to_8_bits(image)
            rgb = _over_white(narrow)
            return Decoded(np.array(rgb if turn is None else rgb.transpose(turn)), plain_jpeg, dim)
        except (BadImage, MemoryError):
            raise
        except Exception as error:  # Pillow's decoders raise many types on damaged data.
            raise BadImage(f"damaged image ({error})") from None


def open_image(content: bytes) -> Image.Image:
    """Read only the header. The format comes from the content, never from a name."""
    if not content:
        raise BadImage("empty file")
    try:
        image = _identify(io.BytesIO(content))
    except UnidentifiedImageError:
        raise BadImage("not a JPEG, PNG, BMP, GIF, TIFF, WebP, AVIF, JPEG 2000 or PNM image") from None
    except Image.DecompressionBombError:
        raise BadImage(f"more than the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:
        raise BadImage(f"damaged image ({error})") from None
    if image.width * image.height > MAX_PIXELS:
        raise BadImage(f"{image.width}×{image.height} is more than the limit of {MAX_PIXELS:,} pixels")
    return image


def _identify(stream: IO[bytes]) -> Image.Image:
    try:
        return Image.open(stream, formats=_DECODERS)
    except UnidentifiedImageError:
        Image.init()  # Slow, and which decoders it finds depends on how Pillow was built.
        return Image.open(stream, formats=[n for n in _RARER_DECODERS if n in Image.OPEN])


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


def is_hidden(name: str) -> bool:
    """Whether one part of a path belongs to a system or an editor rather than to the user."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FOLDERS


def is_image(name: str, open_file: Callable[[], IO[bytes]]) -> bool:
    """By extension in any case; failing that by content, unless it is a backup such as `a.jpg.bak`."""
    suffixes = PurePosixPath(name.lower()).suffixes
    if suffixes and suffixes[-1] in IMAGE_SUFFIXES:
        return True
    if name.endswith("~") or not (IMAGE_SUFFIXES | _LEFTOVER_SUFFIXES).isdisjoint(suffixes):
        return False
    try:
        with open_file() as stream:
            _identify(stream)
    except Image.DecompressionBombError:
        return True
    except Exception:  # Pillow's decoders raise many types on other data.
        return False
    return True


def walk_files(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file, in sorted order, through links. A hidden folder is yielded but not entered."""
    real = folder.resolve()
    if real in _above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise HalftoneError(f"cannot list {folder}: {error.strerror}") from None
    for entry in entries:
        path = folder / entry.name
        # Reading a pipe would block for ever. A dangling link is kept, to be reported as unreadable.
        if is_hidden(entry.name) or path.is_file() or not path.exists():
            yield path
        elif path.is_dir():
            yield from walk_files(path, (*_above, real))


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """The images at any depth, sorted, without hidden and stray files."""
    files = walk_files(Path(folder))
    return [
        path for path in files if not is_hidden(path.name) and is_image(path.name, partial(io.FileIO, path))
    ]
