"""Calibrating a file whose outputs are not the model's own, as after quantising."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from halftone.data.leaks import counted_split
from halftone.data.packed import PackedSplit
from halftone.inference.export.answers import Calibration
from halftone.inference.export.trial import Trial
from halftone.inference.predict import Classifier
from halftone.models.held_out import HeldOutAnswers, one_of_each_group, share_of_labels, tested_answers
from halftone.models.ood_index import OodThresholds
from halftone.models.temperature import fit_temperature, scale_between, to_logits, to_probabilities

MOST_VALIDATION_IMAGES = 1000


def matched(calibration: Calibration, full: Trial, file: Trial) -> Calibration:
    """From both models' outputs on the same photos, with no labels.

    Each number moves to where it lies among the file's outputs as it lay among the full model's.
    """
    thresholds, usual = calibration.thresholds, calibration.ood_thresholds
    temperature = scale_between(file.logits, full.logits, multi_label=thresholds is not None)
    if thresholds:
        thresholds = to_probabilities(_moved(to_logits(thresholds), full.logits, file.logits) / temperature)
    if usual:
        rising = _moved(np.array(usual.rising), full.distances, file.distances)
        usual = usual.model_copy(update={"rising": rising.round(6).tolist()})
    return Calibration(temperature, thresholds, usual, held_out=None)


def on_validation(calibration: Calibration, file: Classifier, prepared: Path) -> Calibration:
    """The temperature and the threshold of "unknown", as training sets them. `file` has temperature 1."""
    val, thresholds, usual = (
        counted_split(prepared, "val"),
        calibration.thresholds,
        calibration.ood_thresholds,
    )
    rows = np.random.default_rng(0).permutation(len(val))[:MOST_VALIDATION_IMAGES]
    trial = _on_rows(file, val, rows, "Calibrating")
    temperature = fit_temperature(trial.logits, val.targets[rows])
    if thresholds:  # so that every answer stays the same
        thresholds = to_probabilities(to_logits(thresholds) * calibration.temperature / temperature)
    if usual:
        usual = OodThresholds.of(trial.distances).model_copy(update={"pass_rate": usual.pass_rate})
    return Calibration(temperature, thresholds, usual, held_out=None)


def with_test_answers(calibration: Calibration, file: Classifier, prepared: Path) -> Calibration:
    """Adds the finished file's answers on the test split, for a promise to be tested on."""
    test = counted_split(prepared, "test")
    rows = one_of_each_group(test.files.groups, len(test))
    logits = _on_rows(file, test, rows, "Testing the promise").logits
    answers = tested_answers(logits, test.targets[rows], file.thresholds)
    return replace(calibration, held_out=HeldOutAnswers.of(*answers, share_of_labels(len(rows), test.info)))


def _on_rows(file: Classifier, split: PackedSplit, rows: np.ndarray, title: str) -> Trial:
    if not len(rows):
        return Trial(np.empty((0, len(file.classes))), np.empty(0))
    return Trial.of(file, map(split.pixels, rows), title, len(rows))


def _moved(values: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """By the shift and the scale that turn each column of `before` into that of `after`."""
    return after.mean(0) + (values - before.mean(0)) * (after.std(0) + 1e-9) / (before.std(0) + 1e-9)
