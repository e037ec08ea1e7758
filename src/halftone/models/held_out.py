"""A model's answers on photos that played no part in it. `--accept` tests its promise on these."""

from pathlib import Path
from typing import Self

import numpy as np
from safetensors import safe_open

from halftone.core.arrays import packed, unpacked
from halftone.core.outputs import has_tensors
from halftone.core.versioned import Versioned
from halftone.data.packed import DatasetInfo
from halftone.models.model_card import REFERENCE_FILE
from halftone.task import Task

# The tensor of `reference.safetensors` that holds them, as JSON.
TENSOR_NAME = "held_out"
# More would hardly move a threshold, and would make an exported file larger.
MOST_PHOTOS = 10_000


class HeldOutAnswers(Versioned):
    """One photo of each group, surest answer first."""

    packed_confidence: str
    packed_right: str
    # The share of the project's labels that these are. It converts photos needed to labels needed.
    share_of_labels: float = 1.0
    # The prepared data that the model was trained on.
    data_digest: str | None = None

    @classmethod
    def of(
        cls, confidence: np.ndarray, right: np.ndarray, share: float = 1.0, data_digest: str | None = None
    ) -> Self:
        order = np.argsort(-confidence, kind="stable")
        return cls(
            packed_confidence=packed(confidence[order].astype("<f4")),
            packed_right=packed(right[order].astype(bool)),
            share_of_labels=share,
            data_digest=data_digest,
        )

    @property
    def confidence(self) -> np.ndarray:
        return unpacked(self.packed_confidence, "<f4").astype(np.float64)

    @property
    def right(self) -> np.ndarray:
        return unpacked(self.packed_right, bool)


def load_held_out(folder: Path) -> HeldOutAnswers | None:
    """None for a snapshot, a model of release 0.2 or earlier, or one trained without validation images."""
    path = folder / REFERENCE_FILE
    if not has_tensors(path):
        return None
    with safe_open(path, "np") as file:
        if TENSOR_NAME not in file.keys():  # noqa: SIM118
            return None
        return HeldOutAnswers.parse(file.get_tensor(TENSOR_NAME).tobytes(), str(path))


def answer_confidence(logits: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """The probability that each whole answer is right. For several labels, the product over yes and no."""
    logits = logits.astype(np.float64)
    if answers.ndim == 2:
        return np.exp(-np.logaddexp(0, np.where(answers, -logits, logits)).sum(1))
    return 1 / np.exp(logits - logits.max(1, keepdims=True)).sum(1)


def tested_answers(
    logits: np.ndarray, labels: np.ndarray, thresholds: list[float] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each answer's confidence, and whether it is right."""
    task = Task.of_labels(labels)
    answers = task.decide(logits, thresholds)
    return answer_confidence(logits, answers), task.correct(answers, labels)


def one_of_each_group(
    groups: np.ndarray | list[int] | None, count: int, most: int = MOST_PHOTOS
) -> np.ndarray:
    """Rising row numbers, drawn at random. Copies would count one piece of evidence several times."""
    rows = np.random.default_rng(0).permutation(count)
    if groups is not None:
        rows = rows[np.sort(np.unique(np.asarray(groups)[rows], return_index=True)[1])]
    return np.sort(rows[:most])


def share_of_labels(photos: int, info: DatasetInfo) -> float:
    return max(photos, 1) / max(photos, sum(info.images.values()), 1)
