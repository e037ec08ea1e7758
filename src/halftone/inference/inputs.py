"""What a caller may give as images, and the pixels of each."""

import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from halftone.core.errors import HalftoneError
from halftone.data.images.decode import BadImage, check_size, decode_image, decode_opened, read_image
from halftone.data.images.deep import ValueRange
from halftone.data.images.files import find_images

AnyImage = str | os.PathLike[str] | Image.Image | np.ndarray | bytes | bytearray | memoryview | IO[bytes]

# Pillow reads a file on first use, and callers' threads may share the image.
_LOADING = threading.Lock()


def image_files(paths: Iterable[Path]) -> list[Path]:
    files = []
    for path in paths:
        if not path.exists():
            raise HalftoneError(f"{path} not found")
        found = find_images(path) if path.is_dir() else [path]
        if not found:
            raise HalftoneError(f"{path} holds no images")
        files += found
    return files


def each_image(images: AnyImage | Iterable[AnyImage]) -> Iterator[Any]:
    """One image or many, with folders opened. A generator is read only as far as needed."""
    given: Any = images
    is_one = isinstance(given, str | bytes | bytearray | memoryview) or hasattr(given, "read")
    if is_one or not isinstance(given, Iterable) or (getattr(given, "ndim", 4) != 4 and _is_pixels(given)):
        given = [given]
    for image in given:
        path = Path(image) if isinstance(image, str | os.PathLike) else None
        yield from image_files([path]) if path and path.is_dir() else [path or image]


def _is_pixels(values: Any) -> bool:
    """An array of one dimension may hold paths or images."""
    return values.ndim != 1 or values.dtype == np.uint8


def pixels_of(image: object, number: int, value_range: ValueRange | None) -> np.ndarray:
    """Upright height × width × 3 uint8. `number` stands for an image in memory in messages."""
    if isinstance(image, Path):
        if not image.exists():
            raise HalftoneError(f"{image} not found")
        return read_image(image, value_range)
    try:
        return _from_memory(image.read() if hasattr(image, "read") else image, value_range)
    except HalftoneError as error:
        raise HalftoneError(f"cannot read image {number}: {error}") from None


def _from_memory(image: object, value_range: ValueRange | None) -> np.ndarray:
    if isinstance(image, bytes | bytearray | memoryview):
        return decode_image(bytes(image), value_range).pixels
    if isinstance(image, Image.Image):
        check_size(*image.size)
        with _LOADING:
            return decode_opened(image, value_range).pixels
    if not isinstance(image, np.ndarray):
        raise BadImage(f"it is a {type(image).__name__}, not a path, PIL image, NumPy array or encoded bytes")
    if image.dtype != np.uint8:
        raise BadImage(f"the array holds {image.dtype}, not uint8 from 0 to 255")
    if image.ndim != 3 or image.shape[2] != 3:
        raise BadImage(f"the array has shape {image.shape}, not height × width × 3 (red, green, blue)")
    check_size(image.shape[1], image.shape[0])
    return image
