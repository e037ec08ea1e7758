"""A dataset's images and tables, as a layout refers to them."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from halftone.config.data import DataSettings
from halftone.config.layout import Part
from halftone.core.errors import HalftoneError
from halftone.core.params import yaml_text
from halftone.data.packed import Split
from halftone.data.readers.names import Untagged, splits_among
from halftone.data.readers.samples import some_of, without_extension
from halftone.data.sources.files import SourceFile
from halftone.data.tables.catalog import Catalog
from halftone.data.tables.columns import as_list
from halftone.data.tables.file_index import FileIndex
from halftone.data.tables.table import Row, Table

MOST_CANDIDATES = 6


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
            for name in image.folders:
                if name not in folder.folders:
                    folder.folders[name] = cls((*folder.parts, name))
                folder = folder.folders[name]
            folder.images.append(image)
        return root

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    def matching(self, path: str) -> list["Folder"]:
        """The folders at that path, in which `*` stands for any name."""
        found = [self]
        for step in filter(None, path.split("/")):
            found = [inner for outer in found for name, inner in outer.folders.items() if step in ("*", name)]
        return found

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


class Inventory:
    def __init__(
        self, images: list[SourceFile], others: list[SourceFile], settings: DataSettings, layout: list[Part]
    ) -> None:
        self.images, self.root, self.settings = images, Folder.holding(images), settings
        self.untagged = Untagged(settings.unlabelled)
        keys = ("file_column", "label_column", "split_column", "group_column")
        blocks = (settings, *layout, *(join for part in layout for join in part.join))
        names = [name for block in blocks for key in keys for name in as_list(getattr(block, key, None))]
        self.index = FileIndex(images)
        self.catalog = Catalog(self.index, others, settings.labels_encoding, names)

    def table_of(self, part: Part) -> Table:
        name, key, file_of = part.table or "", "layout: table", self.catalog.file_of
        if not (tables := self.catalog.named(name, key)):
            raise HalftoneError(f"{key}: no column of {name} names any image, such as {self.images[0].name}")
        if len(sheets := [t.name for t in tables if file_of(t.name) == file_of(tables[0].name)]) > 1:
            raise HalftoneError(f"{key}: several sheets of {name} name images. Give one of {some_of(sheets)}")
        return tables[0]

    def split_of(self, path: str, label: str = "") -> Split | None:
        """The innermost split among a file's folders. A folder with the label's name is a class."""
        folder, split = self.root, None
        for name in path.split("/")[:-1]:
            if name not in folder.folders:
                break
            split = folder.split_names.get(name, split) if name != label else split
            folder = folder.folders[name]
        return split

    def named_files(self, table: Table, column: str, split: str | None) -> Iterator[tuple[Row, SourceFile]]:
        """Each row that names a file, with the likeliest of the files of that name."""
        for row in table.rows:
            if match := self.index.match(cell := table.value(row, column)):
                yield row, self.likeliest(match.files, cell, table, row, split)[0]

    def likeliest(
        self, files: list[SourceFile], cell: str, table: Table, row: Row, split: str | None, label: str = ""
    ) -> list[SourceFile]:
        """Of files with one name, those that the table's place, the split or the row's cells point to."""
        if len(files) == 1:
            return files
        folder, path = table.name[: table.name.rfind("/") + 1], cell.replace("\\", "/")
        traits: tuple[tuple[str, Any, object], ...] = (
            (f"under {folder}", lambda file: [file.name.startswith(folder)], True),
            ("split", lambda file: [self.split_of(file.name) or ""], split),
            ("path", lambda file: [file.name, without_extension(file.name)], folder + path),
            ("tagged", lambda file: [file.name not in self.untagged_folders], True),
            ("folders", lambda file: file.folders, label),
            ("name", lambda file: [file.parts[-1]], path.rpartition("/")[2]),
        )
        for trait, of, wanted in traits:
            if len(files) > 1:
                files = self.index.narrowed(files, trait, of, wanted) or files
        # Another cell, such as a patient's number, may name the folder. Two that differ settle nothing.
        found = [self.index.narrowed(files, "folders", lambda f: f.folders, c) for c in {*row.cells} - {cell}]
        single = {matches[0].name: matches for matches in found if len(matches) == 1}
        return single.popitem()[1] if len(single) == 1 else files

    @cached_property
    def untagged_folders(self) -> dict[str, tuple[str, ...]]:
        """For each image in a folder such as `no_label`, the outermost such folder."""
        found: dict[str, tuple[str, ...]] = {}
        folders = [self.root]
        for folder in folders:
            for name, inner in folder.folders.items():
                # Alone and with folders of its own, it only wraps the data.
                if name in self.untagged and (len(folder.folders) > 1 or not inner.folders):
                    found.update((image.name, inner.parts) for image in inner.all_images())
                else:
                    folders.append(inner)
        return found

    @cached_property
    def tagged(self) -> Folder:
        """The tree without those folders."""
        return Folder.holding([image for image in self.images if image.name not in self.untagged_folders])


def is_material(count: int, total: int) -> bool:
    """Whether `count` is more than a few stray files among `total`."""
    return count > max(2, total / 10)


class AmbiguousLayout(HalftoneError):
    """The data can be read in several ways, or not in full. `candidates` are layouts by their "If ..."."""

    def __init__(self, cause: str, candidates: dict[str, list[Part]] | None = None) -> None:
        super().__init__(cause)
        self.cause, self.candidates = cause, candidates or {}

    def __str__(self) -> str:
        lines = [f"dataset: {self.cause}."]
        if self.candidates:
            lines.append("Paste the block that fits under `data:` in params.yaml, or into the descriptor.")
        for condition, parts in list(self.candidates.items())[:MOST_CANDIDATES]:
            layout = [{"images": p.images or "."} | p.model_dump(exclude_defaults=True) for p in parts]
            lines += ["", f"{condition}:", textwrap.indent(yaml_text({"layout": layout}), "  ").rstrip()]
        return "\n".join(lines)
