"""Classifying images, with a model folder or an exported file. Nothing here imports torch."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.data.images.deep import ValueRange
from halftone.data.packed import names_of
from halftone.inference.inputs import pixels_of
from halftone.inference.promises import Promise, check_precision, promise
from halftone.models.held_out import HeldOutAnswers, answer_confidence
from halftone.models.ood_index import OodThresholds
from halftone.task import Task


class Classifier(ABC):
    """A model folder or an exported file, ready to classify."""

    classes: list[str]
    # Only for multi-label data: the probability above which each label applies.
    thresholds: list[float] | None
    ood_thresholds: OodThresholds | None
    from_scratch: bool
    batch_size: int
    value_range: ValueRange | None
    held_out: HeldOutAnswers | None
    # The promise that was exported with a file. Its answers then always have `accepted`.
    promise: Promise | None = None

    @property
    def task(self) -> Task:
        return Task.of_thresholds(self.thresholds)

    @abstractmethod
    def framed(self, pixels: np.ndarray) -> np.ndarray:
        """A decoded photo, resized and cropped as `run` takes it."""

    @abstractmethod
    def run(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """A batch's calibrated logits, and its distances from the training images."""


@dataclass(frozen=True)
class Rules:
    """What decides an answer's `known` and `accepted`. None leaves that key out."""

    known_below: float | None = None
    promise: Promise | None = None

    @classmethod
    def of(
        cls,
        model: Classifier,
        unknown: bool = False,
        pass_rate: float | None = None,
        accept: float | None = None,
    ) -> Self:
        """Where both are asked for, an unknown image is never accepted."""
        unknown = unknown or pass_rate is not None or bool(model.promise and model.promise.known_only)
        threshold = known_below(model, pass_rate) if unknown else None
        made = model.promise if accept is None else _promise_of(model, accept)
        return cls(threshold, made and made.model_copy(update={"known_only": unknown}))


@dataclass(frozen=True)
class Prediction:
    path: Path | None
    # (class, probability), likeliest first.
    ranking: list[tuple[str, float]]
    # For a multi-label model, those above their thresholds.
    labels: list[str] | None = None
    known: bool | None = None
    accepted: bool | None = None

    def as_dict(self, with_top: bool = False) -> dict[str, object]:
        ranked = [{"label": label, "probability": share} for label, share in self.ranking]
        optional = {"labels": self.labels, "top": ranked if with_top else None, "known": self.known}
        optional["accepted"] = self.accepted
        given = {key: value for key, value in optional.items() if value is not None}
        return {"path": self.path and str(self.path), **ranked[0], **given}


@dataclass(frozen=True)
class Unreadable:
    path: Path | None
    error: str

    def as_dict(self, with_top: bool = False) -> dict[str, object]:
        return {"path": self.path and str(self.path), "label": None, "probability": None, "error": self.error}


def open_classifier(path: Path, device: str, trust_code: bool = False) -> Classifier:
    if path.is_file() or path.suffix.lower() == ".onnx":
        from halftone.inference.onnx_model import OnnxModel

        return OnnxModel.load(path, device)
    from halftone.core.device.select import pick_device
    from halftone.inference.model import load_model

    return load_model(path, pick_device(device), trust_code)


def known_below(model: Classifier, pass_rate: float | None) -> float:
    if model.ood_thresholds is None:
        raise HalftoneError(
            "this model cannot tell unknown images: it is a snapshot, is from an earlier release, or was "
            "trained without validation images. Train it again with `dvc repro`"
        )
    return model.ood_thresholds.threshold(pass_rate)


def _promise_of(model: Classifier, precision: float) -> Promise:
    check_precision(precision)
    if model.held_out is None:
        raise HalftoneError(
            "this model has no held-out answers to test a promise on. If it is a file, export it again with "
            "--accept. If it is a snapshot, is from an earlier release or had no validation images, train it "
            "again with `dvc repro`"
        )
    return promise(model.held_out, precision)


def predict_images(
    model: Classifier,
    images: Iterable[object],
    top: int = 1,
    rules: Rules | None = None,
    keep_going: bool = False,
) -> Iterator[Prediction | Unreadable]:
    """In the order given."""
    numbered, rules = enumerate(images), rules or Rules.of(model)

    def read(number: int, image: object) -> tuple[Path | None, np.ndarray | str]:
        path = image if isinstance(image, Path) else None
        try:
            return path, model.framed(pixels_of(image, number, model.value_range))
        except HalftoneError as error:
            if not keep_going:
                raise
            return path, str(error)

    while batch := [read(*pair) for pair in islice(numbered, model.batch_size)]:
        predictions = predict_views(
            model, [view for _, view in batch if not isinstance(view, str)], top, rules
        )
        for path, view in batch:
            yield Unreadable(path, view) if isinstance(view, str) else replace(next(predictions), path=path)


def predict_views(model: Classifier, views: list[np.ndarray], top: int, rules: Rules) -> Iterator[Prediction]:
    for logits, distance in run_views(model, views):
        shares, answer = model.task.probabilities(logits), model.task.decide(logits[None], model.thresholds)
        ranking = [(model.classes[i], float(shares[i])) for i in np.argsort(-logits, kind="stable")[:top]]
        labels = names_of(answer[0], model.classes) if model.task.multi_label else None
        known = None if rules.known_below is None else distance <= rules.known_below
        accepted = None
        if rules.promise:
            is_sure = bool(answer_confidence(logits[None], answer)[0] >= rules.promise.threshold)
            accepted = is_sure and known is not False
        yield Prediction(None, ranking, labels, known, accepted)


def run_views(model: Classifier, views: list[np.ndarray]) -> list[tuple[np.ndarray, float]]:
    """Each one's logits and distance. Those of one shape share a batch."""
    rows_by_shape, results = defaultdict(list), {}
    for row, view in enumerate(views):
        rows_by_shape[view.shape].append(row)
    for rows in rows_by_shape.values():
        logits, distances = model.run(np.stack([views[row] for row in rows]))
        for place, row in enumerate(rows):
            results[row] = logits[place], np.nan if distances is None else float(distances[place])
    return [results[row] for row in range(len(views))]
