"""`halftone score`"""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from halftone.cli.predict import Device, ModelPath, TrustCode, open_model
from halftone.core.errors import HalftoneError
from halftone.core.params import PARAMS_FILE, load_params, parse_yaml, split_assignment, validate, with_values

SplitName = StrEnum("SplitName", ["train", "val", "test"])


def score(
    model: ModelPath,
    data: Annotated[Path, typer.Argument(help="Labelled images: a folder, an archive or a descriptor.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON; scores are fractions.")] = False,
    split: Annotated[
        SplitName | None, typer.Option(case_sensitive=False, help="Only this of the data's own splits.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also count the images that the project trains or validates on.")
    ] = False,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set-param", "-S", help="How to read it, as in data.label_column=kind."),
    ] = None,
    device: Device = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Score a model on labelled data. Unreadable files are named at the end, and the exit code is then 1."""
    from halftone.config.data import DataSettings
    from halftone.core.markup.blocks import paragraph
    from halftone.core.markup.terminal import print_document
    from halftone.evaluate.other_data import score_data, seen_ids
    from halftone.report import other_data as presentation

    settings = validate(DataSettings, _data_block(data, changes or []), "data", "-S")
    classifier = open_model(model, device, trust_code)
    seen = set() if everything or split in ("train", "val") else seen_ids(model)
    scored = score_data(classifier, data, settings, split and split.value, seen or ())  # type: ignore[arg-type]
    if as_json:
        print(json.dumps(presentation.as_json(scored), indent=2))
    else:
        print_document(presentation.as_document(scored))
    print_document(presentation.remarks(scored), stderr=as_json)
    if seen is None:
        unknown = "No project lists this model's training images, so any of them in this data count too."
        print_document([paragraph(unknown)], stderr=as_json)
    if scored.unreadable:
        raise HalftoneError(
            "\n  ".join([f"{len(scored.unreadable)} file(s) could not be read:", *scored.unreadable])
        )


def _data_block(data: Path, changes: list[str]) -> Any:
    """The project's own dataset is read as params.yaml says, and any other from scratch."""
    params = load_params() if PARAMS_FILE.is_file() else {}
    is_projects = Path(str(params.get("dataset"))).resolve() == data.resolve()
    values = {
        key: parse_yaml(f"value: {text}", "-S")["value"] for key, text in map(split_assignment, changes)
    }
    if other := next((key for key in values if not key.startswith("data.")), None):
        raise HalftoneError(f"-S {other}: only keys under `data.` say how to read the images")
    return with_values(params if is_projects else {}, values).get("data")
