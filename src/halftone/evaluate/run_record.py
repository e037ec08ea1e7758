"""One run's results: `metrics/runs/<run>.json`. Git keeps it, so a review needs no DVC remote."""

import json
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from halftone.core.arrays import narrowest, packed, unpacked
from halftone.core.files import write_text
from halftone.core.versioned import Versioned
from halftone.metrics import WITH_LOSS, headline, metrics_of
from halftone.models.training_record import TrainingRecord
from halftone.task import MULTI_LABEL, SINGLE_LABEL, Task

# Characters of JSON that stay on one line.
SHORT_BLOCK = 250


class TestPredictions(BaseModel):
    """Every test image's label and prediction, as base64 of zlib of the narrowest unsigned integers."""

    class_count: int
    packed_labels: str
    # (prediction - label) modulo class_count: mostly zeros, so it compresses far better than predictions do.
    packed_misses: str

    @classmethod
    def pack(cls, labels: np.ndarray, predictions: np.ndarray, class_count: int) -> Self:
        misses = (predictions.astype(np.int64) - labels) % class_count
        given, missed = (packed(values.astype(narrowest(class_count))) for values in (labels, misses))
        return cls(class_count=class_count, packed_labels=given, packed_misses=missed)

    @model_validator(mode="after")
    def _readable(self) -> Self:
        labels, misses = self.labels, self._unpack(self.packed_misses)
        if len(labels) != len(misses) or len(labels) == 0 or labels.max() >= self.class_count:
            raise ValueError("labels and predictions do not match")
        return self

    def _unpack(self, text: str) -> np.ndarray:
        return unpacked(text, narrowest(self.class_count)).astype(np.int64)

    @property
    def labels(self) -> np.ndarray:
        return self._unpack(self.packed_labels)

    @property
    def predictions(self) -> np.ndarray:
        return (self.labels + self._unpack(self.packed_misses)) % self.class_count

    @property
    def correct(self) -> np.ndarray:
        return np.equal(self._unpack(self.packed_misses), 0)


class LabelSets(BaseModel):
    """The same for multi-label data: images × classes of flags, as base64 of zlib of packed bits."""

    class_count: int
    images: int
    packed_targets: str
    # Where the answer differs from the target.
    packed_errors: str

    @classmethod
    def pack(cls, labels: np.ndarray, predictions: np.ndarray, class_count: int) -> Self:
        targets, errors = (packed(np.packbits(flags)) for flags in (labels, labels ^ predictions))
        return cls(class_count=class_count, images=len(labels), packed_targets=targets, packed_errors=errors)

    @model_validator(mode="after")
    def _readable(self) -> Self:
        sizes = {len(unpacked(text)) for text in (self.packed_targets, self.packed_errors)}
        if sizes != {(self.images * self.class_count + 7) // 8}:
            raise ValueError("labels and predictions do not match")
        return self

    def _unpack(self, text: str) -> np.ndarray:
        bits = np.unpackbits(unpacked(text), count=self.images * self.class_count)
        return bits.reshape(self.images, self.class_count).astype(bool)

    @property
    def labels(self) -> np.ndarray:
        return self._unpack(self.packed_targets)

    @property
    def predictions(self) -> np.ndarray:
        return self.labels ^ self._unpack(self.packed_errors)

    @property
    def correct(self) -> np.ndarray:
        return np.equal(self._unpack(self.packed_errors).sum(1), 0)


def pack_outcomes(
    labels: np.ndarray, predictions: np.ndarray, class_count: int
) -> TestPredictions | LabelSets:
    return (LabelSets if labels.ndim == 2 else TestPredictions).pack(labels, predictions, class_count)


class Answers(BaseModel):
    """What a model answered for each image, from which a review computes a metric on any subset."""

    outcomes: TestPredictions | LabelSets
    # By name, the packed answers of metrics that need more than the predictions.
    per_image: dict[str, str] = Field(default_factory=dict)

    def keep_for_review(self, monitored: str, logits: np.ndarray) -> None:
        labels = self.outcomes.labels
        for name in dict.fromkeys((headline(Task.of_labels(labels)), monitored)):
            if (metric := WITH_LOSS[name]).from_logits:
                answers = metric.compress(labels, metric.from_logits(labels, logits))
                self.per_image[name] = packed(answers.astype(metric.dtype).T)

    def can_give(self, name: str) -> bool:
        return name in WITH_LOSS and (name in self.per_image or not WITH_LOSS[name].from_logits)

    def answers(self, name: str) -> np.ndarray:
        """What that metric is a function of, one row an image."""
        if not (metric := WITH_LOSS[name]).from_logits:
            return self.outcomes.predictions
        rows = unpacked(self.per_image[name], metric.dtype).reshape(-1, len(self.outcomes.correct)).T
        return (rows[:, 0] if rows.shape[1] == 1 else rows).astype(float)


class ClassScores(BaseModel):
    """One entry a class, in label order. A ratio with nothing to divide by is None."""

    images: list[int]
    precision: list[float | None]
    recall: list[float | None]
    f1: list[float | None]
    # Only for multi-label data.
    average_precision: list[float | None] | None = None
    thresholds: list[float] | None = None


class Calibration(BaseModel):
    """Test images in equal-width bins of the top class's probability. An empty bin's means are None."""

    error: float  # expected calibration error
    images: list[int]
    confidence: list[float | None]
    accuracy: list[float | None]


class Coverage(BaseModel):
    """Top-1 on the test images that are answered, when the others are turned away."""

    shares: list[float]
    # At each share, turning away the least confident answers.
    by_confidence: list[float]
    # Turning away the images least like the training data. This and the rest need an OodIndex.
    by_distance: list[float] | None = None
    # At the model's own threshold.
    known: float | None = None
    known_top1: float | None = None


class Mistake(BaseModel):
    row: int  # in the test split
    # Lists for multi-label data.
    label: int | list[int]
    prediction: int | list[int]
    confidence: float


class Scores(Answers, extra="allow"):
    """Also holds every other metric by name. All use test-time augmentation where the recipe has it."""

    images: int
    loss: float  # mean cross-entropy, without label smoothing
    top1: float
    plain_top1: float | None  # without test-time augmentation; None where there was none
    per_class: ClassScores
    calibration: Calibration
    temperature: float = 1.0
    # Before the temperature was applied.
    uncalibrated: Calibration | None = None
    coverage: Coverage | None = None
    mistakes: list[Mistake]  # the most confident first

    def class_scope(self, name: str) -> str:
        """A note for a mean over classes that lacks some, which would otherwise pass for a mean over all."""
        present, classes = sum(map(bool, self.per_class.images)), len(self.per_class.images)
        return (
            f" ({present:,} of {classes:,} classes)"
            if WITH_LOSS[name].over_classes and present < classes
            else ""
        )


class CurvePoint(BaseModel):
    """The headline metric with so many training labels, and its 95 % interval."""

    labels: int
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.value:.1f} % ({100 * self.low:.1f} to {100 * self.high:.1f})"


class ClassGain(BaseModel):
    """A class's cross-validated recall or average precision, with about a quarter of the labels and now."""

    label: int
    images: int
    earlier: float
    now: float


class CrossValidation(Answers):
    """A probe's out-of-fold answers, on the labels of all splits that no model chose."""

    # The images' short ids, end to end.
    ids: str
    # Packed. None where no two images belong together.
    groups: str | None
    # How many times the variance of as many independent answers theirs has.
    design_effect: float
    # The learning curve. Its last point is the cross-validated score.
    curve: list[CurvePoint]
    # At twice the probe's training labels. None with too few labels to tell.
    forecast: CurvePoint | None
    # The class with the largest forecast gain first.
    gains: list[ClassGain]

    @property
    def score(self) -> CurvePoint:
        return self.curve[-1]


class Acceptance(BaseModel):
    """What `--accept` would do for one precision."""

    precision: float
    # The held-out photos that the promise is tested on.
    photos: int
    # None where it would be refused.
    threshold: float | None = None
    coverage: float | None = None
    # Where more labels would get it made.
    more_labels: int | None = None


class Alternative(BaseModel):
    """A model that could be shipped in a student's place."""

    test: Scores
    size_mb: float
    milliseconds: float  # for one photo, on one CPU thread


class Choice(BaseModel):
    teacher_name: str
    teacher_is_probe: bool
    teacher: Alternative
    # The student's network, untrained, with a head fitted on the labels. Its size and time are the student's.
    frozen: Alternative
    # Where both were timed: the processor, and "onnxruntime" or "PyTorch".
    cpu: str
    runtime: str = "PyTorch"


class RunRecord(Versioned):
    VERSION = 2

    run: str
    variant: str
    seed: int
    precision: str
    plan: dict[str, Any]  # the resolved settings
    reduced: list[str]  # how the run falls short of its recipe, such as "3 of 70 epochs"
    classes: list[str]
    test_digest: str
    # Digests of all splits, and of the weights with their preprocessing.
    data_digest: str | None = None
    model_digest: str | None = None
    training: TrainingRecord
    test: Scores
    size_mb: float | None = None
    # Only for a student's main run.
    choice: Choice | None = None
    # Only for a probe.
    cv: CrossValidation | None = None
    promises: list[Acceptance] = Field(default_factory=list)
    # The saved model's metrics on validation, measured in the same way as on test.
    val: dict[str, float] = Field(default_factory=dict)
    # Likely causes of a result near chance.
    hints: list[str] = Field(default_factory=list)

    @property
    def is_probe(self) -> bool:
        return self.training.head_decays is not None

    @property
    def task(self) -> Task:
        return MULTI_LABEL if isinstance(self.test.outcomes, LabelSets) else SINGLE_LABEL

    @property
    def headline_label(self) -> str:
        return metrics_of(self.task)[headline(self.task)]

    @property
    def precision_label(self) -> str:
        """TF32 exists only on recent NVIDIA GPUs; anywhere else the run was plain fp32."""
        ran_as_fp32 = self.precision == "tf32" and not self.training.hardware.tf32
        return "tf32 (ran as fp32)" if ran_as_fp32 else self.precision

    def save(self, path: Path) -> None:
        write_text(path, _row_by_row(self.content()) + "\n")


def _row_by_row(value: Any, indent: str = "") -> str:
    """JSON with one line an epoch or list of numbers: a tenth of the lines in a pull request's diff."""
    inner = indent + "  "
    if isinstance(value, dict) and len(_one_line(value)) > SHORT_BLOCK:
        lines = [f"{inner}{_one_line(key)}: {_row_by_row(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _one_line(item) for item in value) + f"\n{indent}]"
    return _one_line(value)


def _one_line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
