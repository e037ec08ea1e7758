"""Halftone's stable Python interface. Every other module is internal."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Literal

import numpy as np

from halftone.core.device.select import pick_device
from halftone.core.errors import HalftoneError
from halftone.data.images import decode as _images
from halftone.inference import model as _model
from halftone.inference.inputs import AnyImage, each_image
from halftone.inference.model import Model
from halftone.inference.predict import known_below, predict_images

__all__ = ["HalftoneError", "Model", "load_model", "predict", "read_image"]


def load_model(dir: str | os.PathLike[str], device: str = "auto", *, trust_code: bool = False) -> Model:
    """Open a model folder such as `models/vgg16`. Code in it runs only with `trust_code`."""
    return _model.load_model(Path(dir), pick_device(device), trust_code)


def read_image(path: str | os.PathLike[str], model: Model | None = None) -> np.ndarray:
    """Upright height × width × 3 uint8, over white. A deep image is scaled as `model` was trained on."""
    return _images.read_image(path, model.value_range if model else None)


def predict(
    model: Model,
    images: AnyImage | Iterable[AnyImage],
    top: int | None = None,
    unknown: bool = False,
    *,
    pass_rate: float | None = None,
    on_bad_image: Literal["fail", "report"] = "fail",
) -> list[dict[str, object]]:
    """`{path, label, probability}` for each image, in order. Several threads may share a model.

    Images are files, folders, PIL images, height × width × 3 uint8 arrays or encoded bytes.
    `top` adds the likeliest classes. `unknown` adds `known`, which is true for
    `pass_rate` (0.95) of images like the training data. A multi-label model adds `labels`. With
    `on_bad_image="report"`, the answer for an unreadable image has an `error` and no label.
    """
    if top is not None and (isinstance(top, bool) or not isinstance(top, Integral) or top < 1):
        raise HalftoneError(f"top should be a whole number from 1 (got {top!r})")
    if on_bad_image not in ("fail", "report"):
        raise HalftoneError(f"on_bad_image should be 'fail' or 'report' (got {on_bad_image!r})")
    threshold = known_below(model, pass_rate) if unknown or pass_rate is not None else None
    answers = predict_images(model, each_image(images), top or 1, threshold, on_bad_image == "report")
    return [answer.as_dict(top is not None) for answer in answers]
