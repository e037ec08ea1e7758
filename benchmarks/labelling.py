"""Chosen training labels against random ones, with the true labels standing in for a person.

Run it as `python -m benchmarks.labelling`. In each of ten splits, 30 % of the photos stay outside the project
and give the true score. The others are split as Halftone does by default, and are labelled batch by batch by
the page's own chooser and head. The random labels train that same head.
"""

import argparse

import numpy as np

from benchmarks.race import print_table
from benchmarks.real_photos import LABELS, Photos, photos
from halftone.evaluate.intervals import headline_interval
from halftone.label.chooser import Chooser, margins_of
from halftone.label.learner import Learner
from halftone.label.pages import BATCH
from halftone.task import Task

OUTSIDE, HELD_OUT = 0.3, 0.3
SHOWN = (24, 48, 96, 144, 192, 240, 312, 408)
RANDOM_GOAL = 400
# Of random labels in each split, whose scores are averaged.
DRAWS = 3


def one_split(data: Photos, seed: int) -> dict[int, dict[str, float]]:
    """By the number of training labels."""
    random, targets, classes = np.random.default_rng(seed), data.targets, data.classes.tolist()
    place = random.random(data.groups.max() + 1)[data.groups]
    outside, training = place < OUTSIDE, place > 1 - (1 - OUTSIDE) * (1 - HELD_OUT)
    inside, task, nobody = np.flatnonzero(~outside), Task.of_labels(targets), np.zeros(len(targets), bool)
    # The outside photos never get a label, so the learner only answers for them.
    learner = Learner(data.features, training, data.groups)
    # The names order the random draw. With the same names, all splits would score on much the same photos.
    names = [f"{seed} {file}" for file in data.files[inside]]
    chooser = Chooser(data.features[inside], training[inside], data.groups[inside], names)

    def truth(logits: np.ndarray | None) -> float:
        return np.nan if logits is None else headline_interval(logits[outside], targets[outside]).value

    results, labelled, logits = {}, nobody.copy(), None
    while (count := int((labelled & training).sum())) < SHOWN[-1]:
        margins = None if logits is None else margins_of(task.probabilities(logits[inside]), task.multi_label)
        choice = chooser.choose(BATCH, ~labelled[inside], labelled[inside], margins)
        labelled[inside[choice.central + choice.unusual + choice.random]] = True
        logits, count = (
            learner.logits(targets, labelled, classes),
            count + len(choice.central + choice.unusual),
        )
        score, true = (
            None if logits is None else learner.score(logits, targets, labelled, nobody),
            truth(logits),
        )
        results[count] = {"chosen": true}
        if score:
            results[count] |= {"error": score.value - true, "covers": score.low <= true <= score.high}
    orders = [random.permutation(np.flatnonzero(training)) for _ in range(DRAWS)]
    for count in (*SHOWN, RANDOM_GOAL):
        drawn = (np.isin(np.arange(len(targets)), order[:count]) for order in orders)
        scores = [truth(learner.logits(targets, labelled, classes)) for labelled in drawn]
        results.setdefault(count, {})["random"] = float(np.mean(scores))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=LABELS, default=list(LABELS))
    parser.add_argument("--splits", type=int, default=10)
    options = parser.parse_args()
    for name in options.data:
        data = photos(name)
        report(name, [one_split(data, seed) for seed in range(options.splits)])


def report(name: str, splits: list[dict[int, dict[str, float]]]) -> None:
    def values(key: str, *counts: int) -> np.ndarray:
        return 100 * np.array([split[count].get(key, np.nan) for split in splits for count in counts])

    rows: list[list[object]] = []
    for count in SHOWN:
        scores = [f"{values(key, count).mean():.1f}" for key in ("random", "chosen")]
        error = values("error", count)
        rows.append([count, *scores, f"{error.mean():+.1f}", f"{np.abs(error).mean():.1f}"])
    header = ["Training labels", "Random", "Chosen", "Page's score less the truth", "Its mean distance"]
    print_table(f"{name}: {'mAP' if name.endswith('multi') else 'top-1'}, in %", header, rows)
    goal, counts = (
        values("random", RANDOM_GOAL).mean(),
        sorted(n for n in splits[0] if "chosen" in splits[0][n]),
    )
    enough = next((count for count in counts if values("chosen", count).mean() >= goal), f"over {counts[-1]}")
    print(f"\n{RANDOM_GOAL} random labels give {goal:.1f} %. Chosen labels that reach it: {enough}.")
    print(
        f"Over all batches the page's score is {np.nanmean(values('error', *counts)):+.1f} points from the "
        f"truth, and its interval covers it in {np.nanmean(values('covers', *counts)):.0f} %."
    )


if __name__ == "__main__":
    main()
