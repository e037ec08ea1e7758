"""The `halftone` command. Each command imports what it needs, so that the torch-free ones start at once."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from halftone.core.errors import HalftoneError, run_main
from halftone.core.files import write_text
from halftone.review.command import review

app = typer.Typer(
    help="Train image classifiers with DVC, and tell whether a change is real.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ModelDir = Annotated[Path, typer.Argument(help="A model folder, such as models/vgg16.")]


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]) -> None:
    """Make a Git and DVC project with its own copy of the pipeline."""
    from halftone.project.init import init_project

    init_project(folder)


@app.command()
def check() -> None:
    """Validate params.yaml, and print the device and each variant's resolved recipe."""
    from halftone.project.check import check

    check()


@app.command()
def predict(
    model_dir: ModelDir,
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
    from halftone.inference.predict import image_files, predict_files
    from halftone.project import predictions as show

    files, problems = image_files(paths), list[str]()
    for output in (csv, grid):
        if output and (output.is_dir() or output.resolve() in map(Path.resolve, files)):
            raise HalftoneError(f"{output} is a folder or one of the images; name another file to write")
    predictions = list(predict_files(load_model(model_dir, device), files, top, problems))
    if as_json:
        json.dump([prediction.as_dict() for prediction in predictions], sys.stdout, indent=2)
        print()
    else:
        show.print_table(predictions)
    if csv:
        # Excel takes a file without the mark for the local code page.
        write_text(csv, "\ufeff" + show.csv_text(predictions))
    if grid and predictions:
        show.draw_grid(predictions, grid)
    if problems:
        raise HalftoneError("\n  ".join([f"{len(problems)} file(s) could not be read:", *problems]))


@app.command()
def export(model_dir: ModelDir, onnx: Annotated[Path, typer.Option(help="The file to write.")]) -> None:
    """Write a model for use without PyTorch, and check it against onnxruntime."""
    from halftone.api import load_model
    from halftone.inference.export import export_onnx

    difference = export_onnx(load_model(model_dir, "cpu"), onnx)
    print(f"Wrote {onnx}; onnxruntime's probabilities are within {difference:.1e} of PyTorch's.")


app.command()(review)


def main() -> None:
    run_main(app)
