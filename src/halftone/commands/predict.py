"""`halftone predict`"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from halftone.core.errors import HalftoneError
from halftone.core.files import write_text
from halftone.core.outputs import check_writable


def predict(
    model_dir: Annotated[Path, typer.Argument(help="A model folder, such as models/vgg16.")],
    paths: Annotated[list[Path], typer.Argument(help="Image files or folders.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a list of {path, label, probability}.")
    ] = False,
    csv: Annotated[Path | None, typer.Option(help="Also write a CSV file.")] = None,
    grid: Annotated[
        Path | None, typer.Option(help="Also draw the first 64 pictures into a PNG file.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="Classes to show in the table.")] = 3,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Classify images. Unreadable files are named at the end, and the exit code is then 1."""
    from halftone.api import load_model
    from halftone.inference import presentation as show
    from halftone.inference.predict import image_files, predict_files

    files, problems = image_files(paths), list[str]()
    for option, output in (("--csv", csv), ("--grid", grid)):
        if output:
            check_writable(output, option)
            if output.resolve() in map(Path.resolve, files):
                raise HalftoneError(f"{option}: {output} is one of the images; name another file to write")
    predictions = list(predict_files(load_model(model_dir, device), files, top, problems))
    if as_json:
        json.dump([prediction.as_dict() for prediction in predictions], sys.stdout, indent=2)
        print()
    else:
        show.print_table(predictions)
    if csv:
        # Excel takes a file without the mark for the local code page.
        write_text(csv, "\ufeff" + show.as_csv(predictions))
    if grid and predictions:
        show.draw_grid(predictions, grid)
    if problems:
        raise HalftoneError("\n  ".join([f"{len(problems)} file(s) could not be read:", *problems]))
