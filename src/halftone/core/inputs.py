"""The files that a run reads beside its data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import RootModel


class Inputs(RootModel[dict[str, list[Path]]], frozen=True):
    """Files by role, such as "code", "start", "backbone", "head" or "teacher".

    The plan digests those that params.yaml names, and Ray sends all of them to its workers. Neither needs to
    know a role, so a new one is only added where it is made and where it is read.
    """

    root: dict[str, list[Path]] = {}

    def __getitem__(self, role: str) -> list[Path]:
        return self.root.get(role, [])

    def first(self, role: str) -> Path | None:
        return next(iter(self[role]), None)

    def files(self) -> list[Path]:
        return [file for files in self.root.values() for file in files]

    def replacing(self, role: str, files: Sequence[Path]) -> Self:
        return type(self)(self.root | {role: list(files)})

    def by_place(self) -> dict[str, Path]:
        """Each file, by the relative path that it gets on another machine."""
        return {_place(role, file): file for role, files in self.root.items() for file in files}

    def unpacked_in(self, folder: Path) -> Self:
        """The same inputs, on a machine that has put `by_place` under `folder`."""
        return type(self)(
            {role: [folder / _place(role, file) for file in files] for role, files in self.root.items()}
        )


def _place(role: str, file: Path) -> str:
    """The project's files keep their paths, so that a custom network's imports still work."""
    in_project = not file.is_absolute() and ".." not in file.parts
    return file.as_posix() if in_project else f".outside/{role}/{file.name}"
