"""Finding the image that a table's cell refers to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from halftone.core.spreadsheets import as_written
from halftone.data.images.files import IMAGE_SUFFIXES, MAX_DEPTH
from halftone.data.sources.files import SourceFile, printable

_LONGEST_PATH = 4096


class Likeness(IntEnum):
    NUMBER = 1  # a spreadsheet dropped the zeros: 7 for 007.jpg
    STEM = 2  # without the extension, or with another
    NAME = 3


class Match(NamedTuple):
    files: list[SourceFile]
    # How many parts of the path agree, and how well the last one does. Higher is surer, in that order.
    depth: int
    likeness: Likeness


class FileIndex:
    """Cells may give any tail of a path, with either slash, in any case, or another computer's address."""

    def __init__(self, images: list[SourceFile]) -> None:
        self.images = images
        self._matches: dict[str, Match | None] = {}
        self._groups: dict[tuple[int, str], dict[object, list[SourceFile]]] = {}

    @cached_property
    def _files(self) -> dict[Likeness, dict[str, list[SourceFile]]]:
        """By every tail of their paths."""
        files: dict[Likeness, dict[str, list[SourceFile]]] = {kind: defaultdict(list) for kind in Likeness}
        for image in self.images:
            parts = image.name.lower().split("/")
            for start in range(len(parts)):
                for likeness, spelling in _spellings("/".join(parts[start:])):
                    files[likeness][spelling].append(image)
        return files

    @cached_property
    def _folders(self) -> set[str]:
        return {folder.lower() for image in self.images for folder in image.folders}

    def match(self, cell: str) -> Match | None:
        if len(cell) > _LONGEST_PATH:
            return None
        if cell not in self._matches:
            matches = filter(None, map(self._match, _candidate_paths(cell)))
            self._matches[cell] = next(matches, None) or self._match_upload(cell)
        return self._matches[cell]

    def _match_upload(self, cell: str) -> Match | None:
        upload = re.search(r"upload/\d+/[0-9a-f]{8}-([^/]+)$", cell)
        files = upload and self._by_upload_name.get(printable(unquote(upload[1])).lower())
        return Match(files, 1, Likeness.NAME) if files else None

    @cached_property
    def _by_upload_name(self) -> dict[str, list[SourceFile]]:
        """Label Studio stores `IMG 7 (2).jpg` as `IMG_7_2.jpg`."""
        files: dict[str, list[SourceFile]] = {}
        for image in self.images:
            files.setdefault(re.sub(r"[^-\w.]", "", image.base_name.replace(" ", "_")), []).append(image)
        return files

    def narrowed(
        self, files: list[SourceFile], trait: str, of: Callable[[SourceFile], Iterable], wanted: object
    ) -> list[SourceFile]:
        """The files for which `of` gives `wanted`. `trait` names `of`, so that the grouping is cached."""
        if (id(files), trait) not in self._groups:
            groups = self._groups[id(files), trait] = {}
            for file in files:
                for value in set(of(file)):
                    groups.setdefault(value, []).append(file)
        return self._groups[id(files), trait].get(wanted, [])

    def _match(self, path: str) -> Match | None:
        parts = [part for part in re.split(r"[/\\]", path.lower()) if part not in ("", ".")][-MAX_DEPTH - 1 :]
        for start in range(len(parts)):
            for likeness, spelling in _spellings("/".join(parts[start:])):
                if files := self._files[likeness].get(spelling):
                    return Match(files, len(parts) - start, likeness)
            # A missing `train/1.jpg` must not become `test/1.jpg`.
            if parts[start] in self._folders and start == len(parts) - 2:
                break
        return None


def _candidate_paths(cell: str) -> Iterator[str]:
    yield as_written(cell)
    if "/" in cell or "%" in cell:
        # An address is percent-encoded, and may have a query after the path or hold the path in its query.
        for piece in re.split(r"[?&=]", cell):
            if has_image_suffix(piece):
                yield (path := printable(unquote(piece, errors="surrogateescape")))
                # Labelling tools put a random prefix on each upload.
                yield re.sub(r"(?<=/)[0-9a-f]{8,}(-[0-9a-f]{4,})*[-_](?=[^/]+$)", "", path)


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def image_stem(path: str) -> str:
    return path.rpartition(".")[0] if has_image_suffix(path) else path


def _spellings(path: str) -> list[tuple[Likeness, str]]:
    stem = image_stem(path)
    spellings = [(Likeness.NAME, path), (Likeness.STEM, stem)]
    if number := re.fullmatch(r"([0-9]+)(\.0)?", stem):
        spellings.append((Likeness.NUMBER, number[1].lstrip("0")))
    return spellings
