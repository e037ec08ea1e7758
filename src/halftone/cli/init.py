"""`halftone init`"""

from pathlib import Path
from typing import Annotated

import typer

from halftone.core.git import has_git_identity


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    data: Annotated[
        Path, typer.Option(help="Your images: a folder or an archive, which is copied and given to DVC.")
    ],
    in_place: Annotated[bool, typer.Option("--in-place", help="Leave the data where it lies.")] = False,
) -> None:
    """Make a Git and DVC project for your images. They need no labels yet."""
    from halftone.project.scaffold.create import create_project

    create_project(folder, data, in_place)
    print(f"Made a project in {folder}. Run `dvc repro` there.")
    print("For reviews on GitHub, set the repository's variable HALFTONE_SOURCE to where pip gets Halftone.")
    if not has_git_identity(folder):
        print("`dvc exp run` also needs a Git identity: set user.name and user.email with `git config`.")
