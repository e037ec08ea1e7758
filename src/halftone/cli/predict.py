"""`halftone predict`"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from halftone.core.errors import HalftoneError
from halftone.core.files import write_text
from halftone.core.outputs import check_writable
from halftone.core.progress import progress, track

if TYPE_CHECKING:
    from halftone.inference.predict import Classifier

TABLE_TOP = 3
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Let the model folder's custom network run its code.")
]
ModelPath = Annotated[Path, typer.Argument(help="A model folder, such as models/probe, or an ONNX file.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
PassRate = Annotated[
    float | None, typer.Option(help="The share of real images that count as known; 0.95 if not given.")
]
Accept = Annotated[
    float | None,
    typer.Option(
        metavar="P", help="Mark answers as accepted, so that at least the share P of those is right."
    ),
]


def open_model(path: Path, device: str, trust_code: bool) -> "Classifier":
    with progress("Loading the model"):
        from halftone.inference.predict import open_classifier

        return open_classifier(path, device, trust_code)


def predict(
    model: ModelPath,
    paths: Annotated[list[Path], typer.Argument(help="Image files or folders.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a list of {path, label, probability}.")
    ] = False,
    csv: Annotated[Path | None, typer.Option(help="Also write a CSV file, in UTF-8.")] = None,
    grid: Annotated[
        Path | None, typer.Option(help="Also draw the first 64 pictures into a PNG file.")
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(
            min=1, help="Classes to give for each image; 3 in the table and 1 elsewhere if not given."
        ),
    ] = None,
    unknown: Annotated[
        bool,
        typer.Option(
            "--unknown", help="Say whether each image is like the training data, and accept no other."
        ),
    ] = False,
    pass_rate: PassRate = None,
    accept: Accept = None,
    explain: Annotated[
        Path | None, typer.Option(help="Write a heat map of each image into this folder.")
    ] = None,
    device: Device = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Classify images. Unreadable files are named at the end, and the exit code is then 1."""
    from halftone.inference import output as show
    from halftone.inference.inputs import image_files
    from halftone.inference.predict import Prediction, Rules, Unreadable, predict_images
    from halftone.models.ood_index import WEAK_FROM_SCRATCH

    files = image_files(paths)
    for option, output in (("--csv", csv), ("--grid", grid)):
        if output:
            check_writable(output, option)
            if output.resolve() in map(Path.resolve, files):
                raise HalftoneError(f"{option}: {output} is one of the images; name another file to write")
    if explain:
        _check_explainable(model, explain, paths)
    classifier = open_model(model, device, trust_code)
    rules = Rules.of(classifier, unknown, pass_rate, accept)
    if rules.promise:
        print(rules.promise, file=sys.stderr)
    if rules.known_below is not None and classifier.from_scratch:
        print(f"warning: {WEAK_FROM_SCRATCH}", file=sys.stderr)
    answering = predict_images(classifier, files, top or TABLE_TOP, rules, keep_going=True)
    answers = list(track(answering, "Predicting", len(files)))
    predictions = [answer for answer in answers if isinstance(answer, Prediction)]
    if as_json:
        json.dump([prediction.as_dict(top is not None) for prediction in predictions], sys.stdout, indent=2)
        print()
    else:
        show.print_table(predictions)
    if csv:
        write_text(csv, show.as_csv(predictions, top or 1))
    if grid and predictions:
        show.draw_grid(predictions, grid, classifier.value_range)
    if explain:
        from halftone.inference.heat_maps import write_heat_maps

        write_heat_maps(classifier, predictions, explain)
    if problems := [answer.error for answer in answers if isinstance(answer, Unreadable)]:
        raise HalftoneError("\n  ".join([f"{len(problems)} file(s) could not be read:", *problems]))


def _check_explainable(model: Path, folder: Path, paths: list[Path]) -> None:
    if model.is_file():
        raise HalftoneError(
            "--explain needs gradients, which an ONNX file cannot give: name the model folder"
        )
    if folder.is_file():
        raise HalftoneError(f"--explain: {folder} is a file; name a folder")
    check_writable(folder / "heat.png", "--explain")
    for path in paths:
        if folder.resolve().is_relative_to(path.resolve()):
            raise HalftoneError(
                f"--explain: in {path}, heat maps would be taken for photos; name another folder"
            )
