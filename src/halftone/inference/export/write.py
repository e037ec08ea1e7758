"""Puts an exported file together. Nothing is written until it has been run."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from halftone.core.device.select import pick_device
from halftone.core.errors import HalftoneError
from halftone.core.files import write_bytes, write_json
from halftone.data.images.framing import Preprocessing, framed
from halftone.inference.export.graph import traced
from halftone.inference.export.quantising import quantised
from halftone.inference.export.resizing import with_framing
from halftone.inference.export.trial import Trial, trial_images
from halftone.inference.model import Model, load_model
from halftone.inference.onnx_model import FORMAT_VERSION, OnnxModel
from halftone.inference.predict import known_below
from halftone.models.backbones.licences import caution


@dataclass(frozen=True)
class Options:
    any_size: bool = False
    int8: bool = False
    pass_rate: float | None = None
    images: tuple[Path, ...] = ()
    min_agreement: float = 0.0
    trust_code: bool = False


def export_onnx(folder: Path, path: Path, options: Options) -> list[str]:
    """Returns what to tell the user."""
    beside = _metadata_path(path)
    model = load_model(folder, pick_device("cpu"), options.trust_code)
    scales, others = trial_images(folder, model.card, list(options.images)) if options.int8 else ([], [])
    threshold = (
        known_below(model, options.pass_rate) if model.ood_index or options.pass_rate is not None else None
    )
    graph, view, difference = traced(model, threshold)
    metadata = _metadata(model, view, threshold, options)
    content = _finished(graph, view, options, metadata | {"int8": False})
    lines = [f"Wrote {path}; onnxruntime's probabilities are within {difference:.1e} of PyTorch's."]
    if options.int8:
        small = quantised(graph, [framed(image, view) for image in scales], len(model.classes))
        full, content = Trial.of(content, others), _finished(small, view, options, metadata)
        own = Trial.of(content, others)
        found = f"agrees with the full model on {own.agreement(full):.1%} of {len(others)} images"
        if own.agreement(full) < options.min_agreement:
            raise HalftoneError(
                f"the int8 model {found}, and --min-agreement is {options.min_agreement:g}, so nothing was "
                "written. Export without --int8, or lower --min-agreement"
            )
        lines = [
            f"Wrote {path}, which {found}.",
            f"Size: {own.size / 1e6:.2f} MB, against {full.size / 1e6:.2f} MB in full.",
            f"Latency: {own.milliseconds:.1f} ms an image on this CPU, against {full.milliseconds:.1f} ms.",
        ]
    else:
        OnnxModel(content, "the exported model")
    if view != model.card.preprocessing:
        lines.append("This network exports for square crops only, so long images may get other answers.")
    write_bytes(path, content)
    write_json(beside, metadata)
    lines.append(f"Its metadata is also in {beside}.")
    if warning := caution(model.card.backbone):
        lines.append(f"warning: {warning}")
    return lines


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


def _finished(
    core: onnx.ModelProto, view: Preprocessing, options: Options, metadata: dict[str, Any]
) -> bytes:
    (graph := onnx.ModelProto()).CopyFrom(core)
    if options.any_size:
        graph = with_framing(graph, view)
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in metadata.items()})
    return graph.SerializeToString()


def _metadata(model: Model, view: Preprocessing, threshold: float | None, options: Options) -> dict[str, Any]:
    usual, backbone = model.ood_thresholds, model.card.backbone
    if backbone and not backbone.repository:
        # It may be a folder, and a shipped file must not show this machine's paths.
        backbone = backbone.model_copy(update={"name": Path(backbone.name).name})
    metadata = {
        "format_version": FORMAT_VERSION,
        "classes": model.classes,
        # The graph normalises, so a caller must not.
        "preprocessing": view.model_dump(exclude={"mean", "std"}),
        "thresholds": model.thresholds,
        "temperature": model.card.temperature,
        "known_below": threshold,
        "ood_thresholds": usual and usual.content() | {"pass_rate": options.pass_rate or usual.pass_rate},
        "from_scratch": model.from_scratch,
        "any_size": options.any_size,
        "int8": options.int8,
        "backbone": backbone and backbone.model_dump(),
    }
    return {key: value for key, value in metadata.items() if value is not None}
