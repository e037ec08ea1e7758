"""`halftone upgrade`"""

from pathlib import Path
from typing import Annotated

import typer


def upgrade(
    keep: Annotated[
        list[Path] | None, typer.Option(help="A file that you edited, to leave as it is.")
    ] = None,
) -> None:
    """Bring this project up to the installed release. Your values, recipes and stages stay."""
    from halftone.project.scaffold.upgrade import upgrade_project

    had_source = Path("src/halftone").is_dir()
    if changed := upgrade_project(keep or []):
        print(f"Changed {len(changed)} file(s). Read `git diff --cached`, commit, and run `dvc repro`.")
    else:
        print("The project is up to date.")
    if had_source:
        print("The project now uses the installed Halftone. To change the code, clone Halftone's repository.")
