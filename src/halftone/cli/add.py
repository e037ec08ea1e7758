"""`halftone add`"""

from pathlib import Path
from typing import Annotated

import typer

SHOWN = 5


def add(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Photos, or folders of them.")],
    label: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="Their class. Without it they join the unlabelled photos."),
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="Their patient or sender, where the data is split by groups.")
    ] = None,
) -> None:
    """Copy photos into the project's data, and give them to DVC at once."""
    from halftone.core.markup.blocks import printable
    from halftone.project.scaffold.add import add_photos

    added, lines = add_photos(paths, label, group), []
    if added.repeats:
        lines.append(f"Left out {len(added.repeats):,} photo(s) that the data holds already:")
        lines += [f"  {photo} is {name}" for photo, name in list(added.repeats.items())[:SHOWN]]
        if label:
            lines.append("To give one of them another label, use `halftone label` or data.corrections.")
    if added.new_classes:
        lines.append(f"New class(es): {', '.join(added.new_classes)}. Check their spelling.")
    if added.copies:
        then = f"Commit {added.pointer}, and run" if added.pointer else "DVC does not keep this folder. Run"
        lines.append(f"Added {len(added.copies):,} photo(s) to {added.folder}. {then} `dvc repro`.")
    print(*map(printable, lines), sep="\n")
