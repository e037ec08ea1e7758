"""Puts an exported file together. Nothing is written until it has been run."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from halftone.core.device.select import pick_device
from halftone.core.errors import HalftoneError
from halftone.core.files import write_bytes, write_json
from halftone.core.progress import progress
from halftone.data.images.framing import Preprocessing, framed
from halftone.data.packed import PREPARED_DIR
from halftone.inference.export.answers import Calibration, with_answers
from halftone.inference.export.graph import traced
from halftone.inference.export.quantising import quantised
from halftone.inference.export.recalibration import matched, on_validation, with_test_answers
from halftone.inference.export.resizing import with_framing
from halftone.inference.export.trial import Trial, milliseconds, prepared_data, trial_images
from halftone.inference.model import Model, load_model
from halftone.inference.onnx_model import FORMAT_VERSION, OnnxModel
from halftone.inference.predict import Rules
from halftone.inference.promises import Promise, check_precision, find_promise, promise
from halftone.models.backbones.licences import caution
from halftone.models.held_out import HeldOutAnswers

# An int8 file that takes more than this share of the full one's time is no faster to speak of.
FASTER_BELOW = 0.9


@dataclass(frozen=True)
class Options:
    any_size: bool = False
    int8: bool = False
    pass_rate: float | None = None
    images: tuple[Path, ...] = ()
    min_agreement: float = 0.0
    trust_code: bool = False
    accept: float | None = None
    # An unknown image is never accepted. A `pass_rate` implies it.
    unknown: bool = False


@dataclass(frozen=True)
class _File:
    """A network's graph, and what else makes a file of it."""

    network: onnx.ModelProto
    model: Model
    view: Preprocessing
    any_size: bool
    int8: bool = False

    def content(self, calibration: Calibration) -> bytes:
        graph = with_answers(self.network, len(self.model.classes), self.model.ood_index, calibration)
        if self.any_size:
            graph = with_framing(graph, self.view)
        metadata = self.metadata(calibration)
        onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in metadata.items()})
        return graph.SerializeToString()

    def opened(self, calibration: Calibration) -> OnnxModel:
        return OnnxModel(self.content(calibration), "the exported model")

    def metadata(self, calibration: Calibration) -> dict[str, Any]:
        model, usual, backbone = self.model, calibration.ood_thresholds, self.model.card.backbone
        if backbone and not backbone.repository:
            # It may be a folder, and a shipped file must not show this machine's paths.
            backbone = backbone.model_copy(update={"name": Path(backbone.name).name})
        metadata = {
            "format_version": FORMAT_VERSION,
            "classes": model.classes,
            # The graph normalises, so a caller must not.
            "preprocessing": self.view.model_dump(exclude={"mean", "std"}),
            "thresholds": calibration.thresholds,
            "temperature": model.card.temperature * calibration.temperature,
            "known_below": usual and usual.threshold(),
            "accept": calibration.promise and calibration.promise.model_dump(),
            "from_scratch": model.from_scratch,
            "any_size": self.any_size,
            "int8": self.int8,
            "backbone": backbone and backbone.model_dump(),
            "ood_thresholds": usual and usual.content(),
            "held_out": calibration.held_out and calibration.held_out.content(),
        }
        return {key: value for key, value in metadata.items() if value is not None}


def export_onnx(folder: Path, path: Path, options: Options) -> list[str]:
    """Returns what to tell the user."""
    beside = _metadata_path(path)
    model = load_model(folder, pick_device("cpu"), options.trust_code)
    prepared, is_training_data = prepared_data(folder, model)
    training_data = prepared if is_training_data else None
    # What can be refused is refused before the slow work.
    rules = Rules.of(model, options.unknown, options.pass_rate, None if options.int8 else options.accept)
    if options.int8 and options.accept is not None:
        check_precision(options.accept)
        _require_test_split(training_data, "int8 changes the answers")
    images = trial_images(model, prepared, options.images) if options.int8 else None
    usual = model.ood_thresholds
    if usual and options.pass_rate:
        usual = usual.model_copy(update={"pass_rate": options.pass_rate})

    with progress("Tracing the network"):
        network, view, difference = traced(model)
    file = _File(network, model, view, options.any_size)
    calibration = Calibration(1.0, model.thresholds, usual, model.held_out)
    lines = [f"Wrote {path}; onnxruntime's probabilities are within {difference:.1e} of PyTorch's."]
    is_square = view != model.card.preprocessing
    if images:
        file, calibration, lines = _in_int8(file, calibration, *images, training_data, options.min_agreement)
        lines[0] = f"Wrote {path}, which {lines[0]}."
    elif is_square:
        calibration = replace(calibration, held_out=None)
        if training_data:
            calibration = on_validation(calibration, file.opened(calibration), training_data)
    if is_square:
        lines.append("This network exports for square crops only, so long images may get other answers.")

    if options.accept is not None:
        if calibration.held_out is None:
            data = _require_test_split(training_data, "this network exports for square crops only")
            calibration = with_test_answers(calibration, file.opened(calibration), data)
        assert calibration.held_out
        made = _tested_promise(calibration.held_out, model, options.accept)
        made = made.model_copy(update={"known_only": rules.known_below is not None})
        calibration = replace(calibration, promise=made)
        lines.append(str(made))
        if usual and not made.known_only:
            lines.append("That holds for photos like those. --unknown also turns away what looks unfamiliar.")
    content = file.content(calibration)
    finished = OnnxModel(content, "the exported model")
    finished.run(finished.framed(np.zeros((view.crop, view.crop, 3), np.uint8))[None])
    write_bytes(path, content)
    write_json(beside, file.metadata(calibration))
    lines.append(f"Its metadata is also in {beside}.")
    if warning := caution(model.card.backbone):
        lines.append(f"warning: {warning}")
    return lines


def _in_int8(
    full: _File,
    calibration: Calibration,
    for_scales: list[np.ndarray],
    images: list[np.ndarray],
    training_data: Path | None,
    min_agreement: float,
) -> tuple[_File, Calibration, list[str]]:
    """The quantised file, its own calibration, and how it compares with the full one."""
    with progress("Quantising"):
        views = [framed(image, full.view) for image in for_scales]
        file = replace(full, network=quantised(full.network, views, len(full.model.classes)), int8=True)
    full_model, int8_model = full.opened(calibration), file.opened(calibration)
    expected, actual = (
        Trial.of(full_model, images, "Running in full"),
        Trial.of(int8_model, images, "Running in int8"),
    )
    fitted = matched(calibration, expected, actual)

    # For multi-label data, each label's yes or no is an answer too.
    decide = full.model.task.decide
    same = decide(expected.logits, calibration.thresholds) == decide(
        actual.logits / fitted.temperature, fitted.thresholds
    )
    agreement = min(same.mean(), (expected.logits.argmax(1) == actual.logits.argmax(1)).mean())
    agrees = f"agrees with the full model on {agreement:.1%} of {len(images)} images"
    if agreement < min_agreement:
        raise HalftoneError(
            f"the int8 model {agrees}, and --min-agreement is {min_agreement:g}, so nothing was written. "
            "Export without --int8, or lower --min-agreement"
        )
    if training_data:
        fitted = on_validation(fitted, int8_model, training_data)
    size, full_size = len(file.content(fitted)) / 1e6, len(full.content(calibration)) / 1e6
    time, full_time = milliseconds([int8_model, full_model], images)
    lines = [
        agrees,
        f"Size: {size:.2f} MB, against {full_size:.2f} MB in full.",
        f"Latency: {time:.1f} ms an image on this CPU, against {full_time:.1f} ms.",
        "Its temperature and thresholds were set on its own outputs, "
        + ("for the validation split." if training_data else "to match the full model's on those images."),
    ]
    if time > FASTER_BELOW * full_time:
        lines.append("warning: int8 is no faster than the full model on this CPU; it only saves space.")
    return file, fitted, lines


def _tested_promise(answers: HeldOutAnswers, model: Model, precision: float) -> Promise:
    try:
        return promise(answers, precision)
    except HalftoneError as error:
        if model.held_out and find_promise(model.held_out, precision):
            raise HalftoneError(f"{error} The model folder itself can make this promise.") from None
        raise


def _require_test_split(training_data: Path | None, reason: str) -> Path:
    if training_data is None:
        raise HalftoneError(
            f"--accept: {reason}, so the promise must be tested on the file itself. That needs the "
            f"{PREPARED_DIR} that the model was trained on: export inside its project, after `dvc repro` or "
            "`dvc pull`"
        )
    return training_data


def _metadata_path(path: Path) -> Path:
    """NAME.json, which may replace an earlier export's and no other file."""
    beside = path.with_suffix(".json") if path.suffix.lower() == ".onnx" else Path(f"{path}.json")
    if beside.exists():
        try:
            exported = json.loads(beside.read_bytes()).keys() >= {"format_version", "classes", "any_size"}
        except (OSError, ValueError, AttributeError):
            exported = False
        if not exported:
            raise HalftoneError(
                f"--onnx: the metadata would replace {beside}, which no export wrote; name another file"
            )
    return beside
