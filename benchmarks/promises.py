"""How often `--accept` breaks its promise, and how much it covers, on a real probe's answers.

    python -m benchmarks.promises [flowers leaves leaves-multi]

The first table draws calibration photos from a data set's out-of-fold answers, so the truth is known exactly.
The second makes small projects, as `train` would, and judges each probe's promise on all the other photos.
"""

import sys

import numpy as np

from benchmarks.race import print_table
from benchmarks.real_photos import LABELS, Photos, photos
from halftone.inference.promises import find_promise
from halftone.models.held_out import HeldOutAnswers, answer_confidence, one_of_each_group, tested_answers
from halftone.models.ood_index import OodIndex
from halftone.models.temperature import to_logits, to_probabilities
from halftone.task import Task
from halftone.train.calibration import out_of_fold_answers
from halftone.train.cross_validation import Fitter, HeadSettings, Pool, cross_validate

DRAWS, PROJECTS, LABELS_A_PROJECT = 1000, 60, 500
PRECISIONS = (0.95, 0.98)


def pool_of(data: Photos, rows: np.ndarray, random: np.random.Generator) -> Pool:
    splits, ids = random.choice(3, len(rows), p=[0.7, 0.1, 0.2]), np.arange(len(rows), dtype=np.uint64)
    features = data.features[rows].astype(np.float32)
    return Pool(features, data.targets[rows], len(data.classes), splits, ids, ids, np.zeros(len(rows), bool))


def read_off(answers: HeldOutAnswers, precision: float) -> float | None:
    """The loosest threshold at which the calibration photos themselves reach the goal."""
    reached = np.flatnonzero(np.cumsum(answers.right) >= precision * np.arange(1, len(answers.right) + 1))
    return answers.confidence[reached[-1]] if len(reached) else None


def tested(answers: HeldOutAnswers, precision: float) -> float | None:
    found = find_promise(answers, precision)
    return found and found.threshold


def outcome(
    threshold: float | None, confidence: np.ndarray, right: np.ndarray, precision: float
) -> list[float]:
    """Whether it was refused, whether it was broken, and the share covered."""
    accepted = confidence >= (np.inf if threshold is None else threshold)
    return [threshold is None, accepted.any() and right[accepted].mean() < precision, accepted.mean()]


def shares(values: np.ndarray) -> list[str]:
    return [f"{100 * value:.1f} %" for value in values]


def on_drawn_answers(name: str, data: Photos) -> list[list[object]]:
    random, rows = np.random.default_rng(0), []
    answers = cross_validate(pool_of(data, one_of_each_group(data.groups, len(data.groups)), random))
    assert answers
    right = Task.of_labels(answers.labels).correct(answers.predictions, answers.labels)
    truth = HeldOutAnswers.of(answer_confidence(answers.logits, answers.predictions), right)
    confidence, right = truth.confidence, truth.right
    for precision in PRECISIONS:
        possible = outcome(read_off(truth, precision), confidence, right, precision)[2]
        for size in (160, 400, 1600):
            results = []
            for draw in random.integers(len(right), size=(DRAWS, size)):
                drawn = HeldOutAnswers.of(confidence[draw], right[draw])
                results.append(
                    [
                        outcome(way(drawn, precision), confidence, right, precision)
                        for way in (read_off, tested)
                    ]
                )
            naive, ours = np.mean(results, 0)
            figures = [right.mean(), possible, naive[1], *ours, ours[2] / possible if possible else 0]
            rows.append([name, precision, size, *shares(figures)])
    return rows


def in_small_projects(name: str, data: Photos) -> list[list[object]]:
    results, task = {precision: [] for precision in PRECISIONS}, Task.of_labels(data.targets)
    for seed in range(PROJECTS):
        random = np.random.default_rng(seed)
        order = random.permutation(one_of_each_group(data.groups, len(data.groups)))
        pool, others = pool_of(data, order[:LABELS_A_PROJECT], random), order[LABELS_A_PROJECT:]
        fit = Fitter(pool, HeadSettings()).fit(np.ones(LABELS_A_PROJECT, bool))
        thresholds = fit.thresholds and to_probabilities(to_logits(fit.thresholds) / fit.temperature)
        logits, (train, val, test) = (
            fit.head.logits(pool.features) / fit.temperature,
            pool.splits == np.c_[0:3],
        )
        parts = zip(
            tested_answers(logits[test], pool.labels[test], thresholds),
            out_of_fold_answers(cross_validate(pool), pool.ids[~train], logits[~train]),
            strict=True,
        )
        answers = HeldOutAnswers.of(*map(np.concatenate, parts))
        new = data.features[others].astype(np.float32)
        confidence, right = tested_answers(
            fit.head.logits(new) / fit.temperature, data.targets[others], thresholds
        )
        index = OodIndex.fit(
            pool.features[train], task.flags(pool.labels[train], pool.classes), pool.features[val]
        )
        if_known = np.where(index.distances(new) <= index.usual.threshold(), confidence, -1)
        for precision, found in results.items():
            threshold = tested(answers, precision)
            plain, gated = (outcome(threshold, sure, right, precision) for sure in (confidence, if_known))
            found.append(plain + gated[1:])
    return [[name, precision, *shares(np.mean(found, 0))] for precision, found in results.items()]


def main(names: list[str]) -> None:
    sets = {name: photos(name) for name in names}
    header = ["Data", "Goal", "Photos", "Accuracy", "Possible", "Broken, read off the curve"]
    header += ["Refused", "Broken", "Covered", "Of the possible"]
    rows = [row for name, data in sets.items() for row in on_drawn_answers(name, data)]
    print_table(f"{DRAWS} draws of calibration photos; a refusal covers nothing", header, rows)
    header = [
        "Data",
        "Goal",
        "Refused",
        "Broken",
        "Covered",
        "Broken with --unknown",
        "Covered with --unknown",
    ]
    rows = [row for name, data in sets.items() for row in in_small_projects(name, data)]
    print_table(f"{PROJECTS} projects of {LABELS_A_PROJECT} labels", header, rows)


if __name__ == "__main__":
    main(sys.argv[1:] or list(LABELS))
