"""Descriptors: small YAML files that say where a dataset's files are, and how to read them."""

import os
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from halftone.config.layout import Layout
from halftone.core.errors import HalftoneError
from halftone.core.params import AnyCase, Settings, parse_yaml, validate


class PinnedFile(Settings):
    name: str
    sha256: Annotated[str, AnyCase]
    size: int | None = Field(None, ge=1)
    # Addresses, or paths from the descriptor's folder, tried in order.
    mirrors: list[str] = Field(default_factory=list)

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if not re.fullmatch(r"[^./\\\0][^/\\\0]*", name):
            raise ValueError("should be a file name without folders or a leading dot")
        return name

    @field_validator("sha256")
    @classmethod
    def _hex_digest(cls, digest: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{64}", digest):
            raise ValueError("should be the 64 hexadecimal digits that `sha256sum` prints, in quotes")
        return digest

    @field_validator("mirrors")
    @classmethod
    def _known_schemes(cls, mirrors: list[str]) -> list[str]:
        if any("://" in mirror and not is_url(mirror) for mirror in mirrors):
            raise ValueError("should be http:// or https:// addresses, or paths")
        return mirrors


class Descriptor(Settings):
    files: list[PinnedFile] = Field(default_factory=list)
    # Where the files already lie, from the descriptor's folder. Without `files`, all of it is the dataset.
    folder: str | None = None
    # Names for the labels 0, 1, 2, ...; or a name for each label as the data spells it.
    classes: list[str] | dict[str, str] = Field(default_factory=list)
    layout: Layout | None = None
    exclude: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _files_can_be_found(self) -> Self:
        if not self.files and self.folder is None:
            raise ValueError("give `files`, `folder` or both")
        if len({file.name for file in self.files}) < len(self.files):
            raise ValueError("files: two files have the same name")
        for file in self.files:
            if bool(file.mirrors) == (self.folder is not None):
                raise ValueError(f"{file.name}: give either `mirrors` for each file, or one `folder` for all")
        return self

    @property
    def class_names(self) -> dict[str, str]:
        if isinstance(self.classes, dict):
            return self.classes
        return {str(label): name for label, name in enumerate(self.classes)}


def is_url(mirror: str) -> bool:
    return mirror.lower().startswith(("http://", "https://"))


def is_descriptor(dataset: Path) -> bool:
    return dataset.suffix.lower() in (".yaml", ".yml") and dataset.is_file()


def beside(descriptor: Path, path: str) -> Path:
    """A path given in a descriptor. It stays relative, so that outputs are the same in every clone."""
    return Path(os.path.normpath(descriptor.parent / path))


def load_descriptor(path: Path) -> Descriptor:
    descriptor = validate(Descriptor, parse_yaml(path.read_bytes(), str(path)), source=str(path))
    if descriptor.folder is not None:
        if not descriptor.files and not beside(path, descriptor.folder).exists():
            raise HalftoneError(f"{path} names {beside(path, descriptor.folder)}, which does not exist")
        for file in descriptor.files:
            if not (local := beside(path, descriptor.folder) / file.name).is_file():
                raise HalftoneError(f"{path} names {local}, which does not exist")
    return descriptor
