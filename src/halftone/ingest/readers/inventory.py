"""A dataset's images and tables, as a layout refers to them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from halftone.core.errors import HalftoneError
from halftone.core.params import unknown_choice
from halftone.formats.packed import Split
from halftone.ingest.readers.csv_table import Table, parse_table
from halftone.ingest.readers.file_index import FileIndex
from halftone.ingest.readers.split_names import splits_among
from halftone.ingest.readers.text import read_text
from halftone.ingest.source_files import SourceFile


def is_excluded(name: str, patterns: Sequence[str]) -> bool:
    """A pattern matches a file's name, a folder's, or several parts of the path, in any letter case."""
    parts = name.lower().split("/") if patterns else []
    return any(
        _begins(parts, ["**", *re.findall(r"[^/\\]+", pattern.lower().removeprefix("./"))])
        for pattern in patterns
        if pattern.strip("./")
    )


def _begins(parts: list[str], pattern: list[str]) -> bool:
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return any(_begins(parts[start:], pattern[1:]) for start in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _begins(parts[1:], pattern[1:])


@dataclass
class Folder:
    parts: tuple[str, ...] = ()
    images: list[SourceFile] = field(default_factory=list)
    folders: dict[str, "Folder"] = field(default_factory=dict)

    @classmethod
    def holding(cls, images: Sequence[SourceFile]) -> "Folder":
        root = cls()
        for image in images:
            folder = root
            for name in image.parts[:-1]:
                if name not in folder.folders:
                    folder.folders[name] = cls((*folder.parts, name))
                folder = folder.folders[name]
            folder.images.append(image)
        return root

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    def all_images(self) -> Iterator[SourceFile]:
        yield from self.images
        for folder in self.folders.values():
            yield from folder.all_images()

    @cached_property
    def size(self) -> int:
        return len(self.images) + sum(folder.size for folder in self.folders.values())

    @cached_property
    def split_names(self) -> dict[str, Split]:
        return splits_among(self.folders)

    def split_along(self, folders: Sequence[str], label: str = "") -> Split | None:
        """The innermost split on a path from here. A folder with the label's name is a class."""
        folder, split = self, None
        for name in folders:
            if name not in folder.folders:
                break
            split = folder.split_names.get(name, split) if name != label else split
            folder = folder.folders[name]
        return split


class Inventory:
    def __init__(self, images: list[SourceFile], others: list[SourceFile], encoding: str | None) -> None:
        self.images, self.others, self._encoding = images, {file.name: file for file in others}, encoding
        self.root = Folder.holding(images)
        # By file, for those that were not in a Unicode encoding.
        self.assumed_encodings: dict[str, str] = {}
        self._tables: dict[str, Table | None] = {}

    @cached_property
    def index(self) -> FileIndex:
        return FileIndex(self.images)

    def find(self, name: str, key: str) -> list[SourceFile]:
        """By its path, or else by the end of it."""
        found = [self.others[name]] if name in self.others else []
        if found := found or [file for path, file in self.others.items() if path.endswith(f"/{name}")]:
            return found
        choices = [path for path in self.others if path.lower().endswith((".csv", ".tsv", ".txt", ".jsonl"))]
        raise HalftoneError(f"{key}: {unknown_choice('file', name, choices[:20])}")

    def text(self, file: SourceFile) -> str:
        text, assumed = read_text(file, self._encoding)
        if assumed:
            self.assumed_encodings[file.name] = assumed
        return text

    def table(self, file: SourceFile, column_names: Sequence[str] = ()) -> Table | None:
        """None if nothing in the file refers to the images. `column_names` help to find its header."""
        if file.name not in self._tables:
            self._tables[file.name] = parse_table(file.name, self.text(file), self.index, column_names)
        return self._tables[file.name]
