"""Images of more than 8 bits a channel: their values, and how those become bytes."""

import re
import sys

import numpy as np
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION, TiffImageFile

# The values that become black and white. Where there is none, each image keeps its type's whole range.
ValueRange = tuple[float, float]

_WIDE_COLOUR = re.compile(r"(RGB[AX]?|LA|R);16[BLN]")
# libtiff gives samples in this machine's byte order, whatever the file's.
_NATIVE = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}


def fix_raw_modes(image: Image.Image) -> None:
    """Two kinds of deep TIFF that Pillow would read as noise, with no error."""
    if not isinstance(image, TiffImageFile) or not image.tile:
        return
    if image.tile[0].codec_name == "libtiff":
        image.tile = [
            _with_raw_mode(tile, _NATIVE.get(_raw_mode(tile), _raw_mode(tile))) for tile in image.tile
        ]
    elif _is_planar(image) and image.mode in ("RGB", "RGBA") and image.tag_v2[BITSPERSAMPLE][0] == 16:
        order = "B" if image.tag_v2.prefix == b"MM" else "L"
        image.tile = [_with_raw_mode(tile, f"{_raw_mode(tile)[0]};16{order}") for tile in image.tile]


def is_deep(image: Image.Image) -> bool:
    return is_deep_grey(image) or is_deep_colour(image)


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def is_deep_colour(image: Image.Image) -> bool:
    """Only an image that is not loaded yet can tell, since Pillow keeps 8 bits of each channel."""
    tiles = getattr(image, "tile", [])
    # Of compressed planes, Pillow takes the high bytes whatever it is told.
    if not tiles or (tiles[0].codec_name == "libtiff" and _is_planar(image)):
        return False
    if tiles[0].codec_name == "ppm":
        return bool(tiles[0].args == ("RGB", 65535))
    return bool(_WIDE_COLOUR.fullmatch(str(_raw_mode(tiles[0]))))


def loses_low_bytes(image: Image.Image) -> bool:
    """Of the rarer kinds of 16-bit colour, Pillow gives only the high byte. Ask before it is loaded."""
    if not isinstance(image, TiffImageFile) or is_deep(image):
        return False
    return any(";16" in _raw_mode(tile) for tile in image.tile)


def whole_range(values: np.ndarray) -> ValueRange:
    return (0, 1) if values.dtype.kind == "f" else (0, 65535)


def colour_values(first: ImageFile.ImageFile, second: ImageFile.ImageFile) -> np.ndarray:
    """Height × width × channels uint16, without alpha, from two openings of one file. Loads both.

    Pillow keeps each sample's high byte. Told the opposite byte order, it keeps the low one.
    """
    if first.tile[0].codec_name == "ppm":
        for image in (first, second):
            image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]
    with_grey = _raw_mode(first.tile[0]).startswith("LA")
    # Grey with alpha has no opposite, but its four bytes can be read as four channels.
    second.tile = [
        _with_raw_mode(tile, "RGBA" if with_grey else _opposite(_raw_mode(tile))) for tile in second.tile
    ]
    values = np.asarray(first)[..., :3].astype(np.uint16) << 8
    values |= np.asarray(second)[..., 1:2] if with_grey else np.asarray(second)[..., :3]
    return values


def to_bytes(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Values beyond the range are clipped, and a missing one (NaN) is black."""
    black, white = value_range
    scaled = values.astype(np.float32)
    scaled -= black
    with np.errstate(over="ignore"):
        scaled *= 255 / (white - black)
    return np.rint(np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled), out=scaled).astype(np.uint8)


def _is_planar(image: Image.Image) -> bool:
    return isinstance(image, TiffImageFile) and image.tag_v2.get(PLANAR_CONFIGURATION) == 2


def _opposite(raw_mode: str) -> str:
    big_endian = raw_mode[-1] == "B" or (raw_mode[-1] == "N" and sys.byteorder == "big")
    return raw_mode[:-1] + ("L" if big_endian else "B")


def _with_raw_mode(tile: ImageFile._Tile, raw_mode: str) -> ImageFile._Tile:
    return tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)


def _raw_mode(tile: ImageFile._Tile) -> str:
    return tile.args[0] if isinstance(tile.args, tuple) else tile.args  # type: ignore[return-value]
