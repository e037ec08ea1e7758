"""Finding the image that a table's cell refers to."""

import re
from collections import defaultdict
from enum import IntEnum
from typing import NamedTuple

from halftone.formats.images import IMAGE_SUFFIXES
from halftone.ingest.source_files import SourceFile


class Likeness(IntEnum):
    NUMBER = 1  # a spreadsheet dropped the zeros: 7 for 007.jpg
    STEM = 2  # without the extension, or with another
    NAME = 3


class Match(NamedTuple):
    files: list[SourceFile]
    # Higher is surer: the parts of the path that agree, then how well the last one does.
    strength: tuple[int, Likeness]


class FileIndex:
    """Cells may give any tail of a path, with either slash, in any case, or a path from another computer."""

    def __init__(self, images: list[SourceFile]) -> None:
        self._files: dict[Likeness, dict[str, list[SourceFile]]] = {
            kind: defaultdict(list) for kind in Likeness
        }
        self._folders: set[str] = set()
        for image in images:
            parts = image.name.lower().split("/")
            self._folders.update(parts[:-1])
            for start in range(len(parts)):
                for likeness, spelling in _spellings("/".join(parts[start:])):
                    self._files[likeness][spelling].append(image)

    def match(self, cell: str) -> Match | None:
        parts = [part for part in re.split(r"[/\\]", cell.lower()) if part not in ("", ".")]
        for start in range(len(parts)):
            for likeness, spelling in _spellings("/".join(parts[start:])):
                if files := self._files[likeness].get(spelling):
                    return Match(files, (len(parts) - start, likeness))
            # A missing `train/1.jpg` must not become `test/1.jpg`.
            if parts[start] in self._folders and start == len(parts) - 2:
                break
        return None


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def _spellings(path: str) -> list[tuple[Likeness, str]]:
    stem = path.rpartition(".")[0] if has_image_suffix(path) else path
    spellings = [(Likeness.NAME, path), (Likeness.STEM, stem)]
    if number := re.fullmatch(r"0*([0-9]+)(\.0)?", stem):
        spellings.append((Likeness.NUMBER, number[1]))
    return spellings
