"""Halftone's stable Python interface. Every other module is internal."""

import os
from collections.abc import Iterable
from pathlib import Path

from halftone.core.errors import HalftoneError
from halftone.formats.images import read_image
from halftone.inference import model as _model
from halftone.inference.model import Model
from halftone.inference.predict import image_files, predict_files
from halftone.runtime.device import pick_device

__all__ = ["HalftoneError", "Model", "load_model", "predict", "read_image"]

_Path = str | os.PathLike[str]


def load_model(dir: _Path, device: str = "auto") -> Model:
    """Open a model folder such as `models/vgg16`. A custom network's folder holds code, which this runs."""
    return _model.load_model(Path(dir), pick_device(device))


def predict(model: Model, paths: _Path | Iterable[_Path]) -> list[dict[str, object]]:
    """`{path, label, probability}` for each image file, and for each image in a folder.

    A multi-label model also gives `labels`: all that apply, which may be none.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [prediction.as_dict() for prediction in predict_files(model, image_files(map(Path, given)))]
