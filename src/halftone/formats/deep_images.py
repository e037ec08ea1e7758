"""Images of more than 8 bits a channel: their values, and how those become bytes."""

import re
import sys

import numpy as np
from PIL import Image, ImageFile

# The values that become black and white. Where there is none, each image keeps its type's whole range.
ValueRange = tuple[float, float]

_WIDE_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")
_PLANAR_CONFIGURATION = 284


def is_deep(image: Image.Image) -> bool:
    return is_deep_grey(image) or is_deep_colour(image)


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def is_deep_colour(image: Image.Image) -> bool:
    """Only an image that is not loaded yet can tell, since Pillow keeps 8 bits of each channel."""
    tiles, tags = getattr(image, "tile", []), getattr(image, "tag_v2", {})
    if not tiles or tags.get(_PLANAR_CONFIGURATION, 1) != 1:
        return False
    if tiles[0].codec_name == "ppm":
        return bool(tiles[0].args == ("RGB", 65535))
    return bool(_WIDE_COLOUR.fullmatch(str(_raw_mode(tiles[0]))))


def whole_range(values: np.ndarray) -> ValueRange:
    return (0, 1) if values.dtype.kind == "f" else (0, 65535)


def colour_values(first: ImageFile.ImageFile, second: ImageFile.ImageFile) -> np.ndarray:
    """Height × width × channels uint16, without alpha, from two openings of one file. Loads both.

    Pillow keeps each sample's high byte. Told the opposite byte order, it keeps the low one.
    """
    if first.tile[0].codec_name == "ppm":
        for image in (first, second):
            image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]
    bands, _, order = _raw_mode(first.tile[0]).partition(";16")
    big_endian = order == "B" or (order == "N" and sys.byteorder == "big")
    # Grey with alpha has no opposite, but its four bytes can be read as four channels.
    opposite = "RGBA" if bands == "LA" else f"{bands};16{'L' if big_endian else 'B'}"
    second.tile = [
        tile._replace(args=(opposite, *tile.args[1:]) if isinstance(tile.args, tuple) else opposite)
        for tile in second.tile
    ]
    values = np.asarray(first)[..., :3].astype(np.uint16) << 8
    values |= np.asarray(second)[..., 1:2] if bands == "LA" else np.asarray(second)[..., :3]
    return values


def to_bytes(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Values beyond the range are clipped, and a missing one (NaN) is black."""
    black, white = value_range
    scaled = values.astype(np.float32)
    scaled -= black
    with np.errstate(over="ignore"):
        scaled *= 255 / (white - black)
    return np.rint(np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled), out=scaled).astype(np.uint8)


def _raw_mode(tile: ImageFile._Tile) -> str:
    return tile.args[0] if isinstance(tile.args, tuple) else tile.args  # type: ignore[return-value]
