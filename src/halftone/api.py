"""Halftone's stable Python interface. Every other module is internal."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from typing import Literal

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.data.images import decode as _images
from halftone.inference.inputs import AnyImage, each_image
from halftone.inference.predict import Classifier as Model
from halftone.inference.predict import Rules, open_classifier, predict_images

__all__ = ["HalftoneError", "Model", "load_model", "predict", "read_image"]


def load_model(dir: str | os.PathLike[str], device: str = "auto", *, trust_code: bool = False) -> Model:
    """Open a model folder such as `models/probe`, or an exported ONNX file, which needs no torch.

    Code in a folder runs only with `trust_code`.
    """
    return open_classifier(Path(dir), device, trust_code)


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
    accept: float | None = None,
    on_bad_image: Literal["fail", "report"] = "fail",
) -> list[dict[str, object]]:
    """`{path, label, probability}` for each image, in order. Several threads may share a model.

    Images are files, folders, PIL images, height × width × 3 uint8 arrays or encoded bytes.
    `top` adds the likeliest classes. `unknown` adds `known`, which is true for
    `pass_rate` (0.95) of images like the training data. A multi-label model adds `labels`. With
    `on_bad_image="report"`, the answer for an unreadable image has an `error` and no label.

    `accept=0.98` adds `accepted`: with 90 % confidence, at least that share of accepted answers is right. It
    raises HalftoneError where the model's held-out photos cannot show that. With `unknown`, an unknown
    image is never accepted.
    """
    if top is not None and (isinstance(top, bool) or not isinstance(top, Integral) or top < 1):
        raise HalftoneError(f"top should be a whole number from 1 (got {top!r})")
    if on_bad_image not in ("fail", "report"):
        raise HalftoneError(f"on_bad_image should be 'fail' or 'report' (got {on_bad_image!r})")
    rules = Rules.of(model, unknown, pass_rate, accept)
    answers = predict_images(model, each_image(images), top or 1, rules, on_bad_image == "report")
    return [answer.as_dict(top is not None) for answer in answers]
