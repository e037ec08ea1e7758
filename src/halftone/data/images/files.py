"""Finding the image files in a folder, in one way for preprocessing and for prediction."""

import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from PIL import Image

from halftone.core.errors import HalftoneError
from halftone.data.images.decode import identify

MAX_DEPTH = 64

# Most of these cannot be decoded. They count as images, so that they are reported and not ignored.
_UNSUPPORTED_SUFFIXES = {".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm"}
IMAGE_SUFFIXES = _UNSUPPORTED_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".heic", ".heif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
}
_LEFTOVER_SUFFIXES = {".bak", ".tmp", ".part", ".crdownload", ".thm"}
_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}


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
            identify(stream)
    except (Image.DecompressionBombError, HalftoneError):  # too large, or its decoder is not installed
        return True
    except Exception:  # Pillow's decoders raise many types on other data.
        return False
    return True


def walk_files(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file, in sorted order, through links. A hidden folder is yielded but not entered."""
    real = folder.resolve()
    if real in _above:
        return
    if len(_above) > MAX_DEPTH:
        raise HalftoneError(f"the folders in {_above[0]} nest deeper than the limit of {MAX_DEPTH}")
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
