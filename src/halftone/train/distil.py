"""Distillation: a student learns its teacher's probabilities and features, and the labels that there are.

The teacher sees each image once, before training. With N images, C classes, F features of the student and
D of the teacher, a step needs only three tables, so it can be captured and resumed like any other.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.numpy import load_file, save
from torch import Tensor
from torch.nn.functional import cosine_similarity, linear

from halftone.config.recipe import Distil, TrainedRecipe
from halftone.core.device.select import upload
from halftone.core.files import write_bytes
from halftone.data.packed import PackedSplit, unlabelled_training
from halftone.features.linear import Head
from halftone.features.tables import FeatureTable, TableList, tables_of
from halftone.inference.split_outputs import ProbeOutputs
from halftone.models.fitted import FittedNetwork
from halftone.models.model_card import CARD_FILE, ModelCard
from halftone.task import TASKS, Batch, Task
from halftone.train.job import Job
from halftone.train.teachers import answers_file, teacher_dir


@dataclass(frozen=True)
class Lesson:
    """Its rows are the labelled training images, and then the unlabelled ones."""

    logits: np.ndarray  # (N, C), the teacher's, calibrated
    features: np.ndarray  # (N, D), the teacher's, standardised, in float16
    # (D, F), from the student's standardised features to the teacher's. It is fitted once and never trained,
    # so it is no part of the network, and neither checkpoints nor exports hold it.
    projection: np.ndarray
    # The teacher's answers to the unlabelled images. They stand in for labels in the training accuracy and
    # in `balance`, and the loss does not use them.
    answers: np.ndarray

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(**load_file(file))

    def save(self, file: Path) -> None:
        write_bytes(file, save({name: np.ascontiguousarray(table) for name, table in asdict(self).items()}))

    def images(self, data_dir: Path) -> PackedSplit:
        """All that the student sees, in the order of the rows."""
        images = PackedSplit(data_dir, "train")
        images.extend(unlabelled_training(data_dir), self.answers)
        return images


def with_lesson(job: Job) -> Job:
    """Adds the lesson to a student's inputs, and a head that is fitted to the teacher's logits."""
    lesson_file, head_file = job.work_dir / "lesson.safetensors", job.work_dir / "head.safetensors"
    if not lesson_file.is_file():  # a resumed run keeps the one that it began with
        lesson, head = _prepare(job)
        write_bytes(head_file, save(head.weights()))
        lesson.save(lesson_file)
    return job.with_input("head", head_file).with_input("teacher", lesson_file)


def _prepare(job: Job) -> tuple[Lesson, Head]:
    assert job.recipe.teacher
    parts = PackedSplit(job.data_dir, "train"), unlabelled_training(job.data_dir)
    card = ModelCard.load(teacher_dir(job.recipe.teacher) / CARD_FILE)
    logits, targets = _teacher_outputs(job.recipe.teacher, parts)
    table = FeatureTable.load(TableList.load(tables_of(job.name)).paths()[0])
    features = np.concatenate([table.of(part) for part in parts])
    centre, spread = _standardise(features)
    _standardise(targets)
    # Ridge regression, with a penalty of the squared length of a typical image's features.
    width, bias = features.shape[1], logits.mean(0)
    gram = (features.T @ features).astype(np.float64) + width * np.eye(width)
    weight, projection = (
        np.ascontiguousarray(np.linalg.solve(gram, features.T @ wanted).T, np.float32)
        for wanted in (logits - bias, targets)
    )
    answers = TASKS[parts[0].info.task].decide(logits[len(parts[0]) :], card.thresholds)
    return Lesson(logits, targets.astype(np.float16), projection, answers), Head(centre, spread, weight, bias)


def _teacher_outputs(name: str, parts: tuple[PackedSplit, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The logits and the features. A probe's come from `data/features`, which no label affects."""
    if not answers_file(name).is_file():
        logits, _, features = zip(*map(ProbeOutputs(teacher_dir(name)), parts), strict=True)
        return np.concatenate(logits), np.concatenate(features)
    table, classes = FeatureTable.load(answers_file(name)), len(parts[0].info.classes)
    rows = np.concatenate([table.of(part) for part in parts])
    return rows[:, :classes], rows[:, classes:]


def _standardise(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In place. Returns the centre and the spread, which has the same floor as a probe's."""
    centre, spread = features.mean(0), features.std(0)
    spread = np.maximum(spread, max(1e-6, 0.1 * spread.mean()))
    features -= centre
    features /= spread
    return centre, spread


def guessing_loss(weights: Distil, task_loss: float) -> float:
    """What even probabilities and unrelated features cost at most. `task_loss` is their usual loss."""
    return (weights.temperature**2 + weights.label_weight) * task_loss + weights.feature_weight


class Distillation:
    """A student's loss. It adds the teacher's terms to the task's own loss on the labelled images."""

    def __init__(self, task: Task, lesson: Lesson, recipe: TrainedRecipe, device: torch.device) -> None:
        self._task, self._weights, self._loss = task, recipe.distil, recipe.loss
        self._labelled = len(lesson.logits) - len(lesson.answers)
        self._logits, self._features, self._projection = (
            upload(torch.from_numpy(table), device)
            for table in (lesson.logits, lesson.features, lesson.projection)
        )

    def __call__(self, network: FittedNetwork, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, summed over the images that count, and the logits."""
        features = network.features(batch.images)
        logits = network.classify(features).float()
        with torch.autocast(features.device.type, enabled=False):
            projected = linear((features - network.centre) / network.spread, self._projection)
            losses = self._losses(logits, projected, batch.rows, batch.labels, batch)
            if batch.weight is not None:  # mixup or CutMix
                others = self._losses(logits, projected, batch.other_rows, batch.other_labels, batch)
                losses = others.lerp(losses, batch.weight)
        return losses[batch.counted].sum(), logits

    def _losses(
        self, logits: Tensor, projected: Tensor, rows: Tensor | None, labels: Tensor | None, batch: Batch
    ) -> Tensor:
        assert rows is not None and labels is not None
        task, weights, temperature = self._task, self._weights, self._weights.temperature
        # The square keeps the gradient's size the same at every temperature (Hinton et al., 2015).
        soft = task.divergence(logits / temperature, self._logits.index_select(0, rows) / temperature)
        hard = task.tensor_losses(
            logits, labels, self._loss.smoothing, self._loss.smoothing_over, batch.class_weights
        )
        distance = 1 - cosine_similarity(projected, self._features.index_select(0, rows).float())
        return (
            temperature**2 * soft
            + weights.label_weight * hard * (rows < self._labelled)
            + weights.feature_weight * distance
        )
