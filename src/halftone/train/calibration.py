"""The last step of training: the temperature, and what `--unknown` and `--accept` need."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from halftone.data.balance import from_each_class
from halftone.data.leaks import counted_split
from halftone.data.packed import PackedSplit
from halftone.inference.split_outputs import Outputs
from halftone.models.held_out import (
    MOST_PHOTOS,
    HeldOutAnswers,
    answer_confidence,
    one_of_each_group,
    share_of_labels,
    tested_answers,
)
from halftone.models.model_card import CARD_FILE, REFERENCE_FILE, ModelCard
from halftone.models.ood_index import OodIndex
from halftone.models.out_of_fold import OutOfFold
from halftone.models.temperature import fit_temperature, scale_between, to_logits, to_probabilities
from halftone.task import Task

REFERENCE_IMAGES, REFERENCE_IMAGES_A_CLASS = 2000, 10


def calibrate(folder: Path, data: Path, outputs: Callable[..., Outputs]) -> None:
    """Completes a newly written model folder. Without validation images, it stays as it is."""
    train, val = PackedSplit(data, "train"), counted_split(data, "val")
    if not len(val):
        return
    card = ModelCard.load(folder / CARD_FILE)
    shuffled = np.random.default_rng(0).permutation(len(train))
    count = max(REFERENCE_IMAGES, REFERENCE_IMAGES_A_CLASS * len(card.classes))
    rows = np.sort(shuffled[from_each_class(train.targets[shuffled], count)])
    seen, on_val = outputs(train, rows), outputs(val)
    if not all(np.isfinite(part).all() for part in (*on_val, seen.features)):
        return  # `evaluate` names the cause
    temperature, task = fit_temperature(on_val.logits, val.targets), Task.of_labels(train.targets)
    if card.thresholds:  # so that every answer stays the same
        card.thresholds = to_probabilities(to_logits(card.thresholds) / temperature)

    # Validation chose the checkpoint and the temperature, so only the test split played no part.
    test = counted_split(data, "test")
    kept = one_of_each_group(test.files.groups, len(test))
    test.leave_out(np.delete(np.arange(len(test)), kept).tolist())
    logits = np.concatenate([on_val.logits, outputs(test).logits]) / temperature
    confidence, right = tested_answers(logits[len(val) :], test.targets, card.thresholds)
    if out_of_fold := OutOfFold.load(folder):
        ids = np.array([int(text, 16) for text in (*val.files.ids, *test.files.ids)], np.uint64)
        more = out_of_fold_answers(out_of_fold, ids, logits, room=MOST_PHOTOS - len(right))
        confidence, right = np.append(confidence, more[0]), np.append(right, more[1])
    held_out = HeldOutAnswers.of(
        confidence, right, share_of_labels(len(right), train.info), train.info.digest
    )

    index = OodIndex.fit(seen.features, task.flags(train.targets[rows], len(card.classes)), on_val.features)
    index.save(folder / REFERENCE_FILE, held_out)
    card.temperature *= temperature
    card.save(folder / CARD_FILE)


def out_of_fold_answers(
    answers: OutOfFold, ids: np.ndarray, logits: np.ndarray, room: int = MOST_PHOTOS
) -> tuple[np.ndarray, np.ndarray]:
    """For a probe's training and validation images: each answer's confidence, and whether it is right.

    Other heads gave these answers, but the threshold will apply to the probe. So they are scaled to be as
    confident as the probe's `logits` are for the images `ids`, which it did not learn from.
    """
    task, rows = Task.of_labels(answers.labels), np.flatnonzero(answers.splits < 2)
    _, theirs, probes = np.intersect1d(answers.ids, ids, return_indices=True)
    scale = scale_between(answers.logits[theirs], logits[probes], task.multi_label) if len(theirs) else 1.0
    kept = answers.only(rows[one_of_each_group(answers.groups[rows], len(rows), room)])
    return answer_confidence(kept.logits / scale, kept.predictions), task.correct(
        kept.predictions, kept.labels
    )
