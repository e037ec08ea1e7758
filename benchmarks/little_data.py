"""Do the cross-validated interval and the forecast hold on little data?

Each draw takes some labelled photos at random, splits them 70/10/20 as a project does, and runs the probe's
own cross-validation. The truth is the score of that project's probe on all the photos that were not drawn.
The forecast's truth is the score after as many photos again are added. Copies are drawn together.
The review compares the project with the same one before its last third was labelled. The settings of the
interval and of the forecast were chosen on the flowers, with other draws than these.

    python -m benchmarks.little_data [--draws N] [flowers] [leaves] [leaves-multi]
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks.real_photos import Photos, photos
from halftone.evaluate.learning_curve import cross_validation
from halftone.metrics import headline_parts
from halftone.review.verdict import Evidence, judge
from halftone.train.cross_validation import Fitter, HeadSettings, Pool, cross_validate

SIZES = {"flowers": (100, 200, 400, 800), "leaves": (100, 200, 400), "leaves-multi": (200, 400)}
# The size at which the review is tried too.
REVIEWED = 400


class Draw:
    """The photos in a random order, with random splits. A project has the first so many."""

    def __init__(self, data: Photos, seed: list[int]) -> None:
        random, members = np.random.default_rng(seed), np.unique(data.groups, return_inverse=True)[1]
        self._data, self._turns = data, random.permutation(members.max() + 1)[members]
        self._splits = random.choice(3, members.max() + 1, p=[0.7, 0.1, 0.2])[members]
        self._ids = random.integers(2**63, size=len(members), dtype=np.uint64)

    def _first(self, size: int) -> np.ndarray:
        return self._turns < np.sort(self._turns)[size]

    def project(self, size: int) -> Pool:
        rows, data = self._first(size), self._data
        about = self._splits[rows], self._ids[rows], self._turns[rows], np.zeros(rows.sum(), bool)
        return Pool(data.features[rows], data.targets[rows], len(data.classes), *about)

    def truth(self, size: int, beyond: int = 0) -> tuple[float, np.ndarray]:
        """The score of that project's probe on all the other photos, and each class's."""
        pool, others = self.project(size), ~self._first(max(size, beyond))
        head = Fitter(pool, HeadSettings()).fit(np.ones(len(pool.ids), bool)).head
        labels = self._data.targets[others]
        parts = headline_parts(labels, head.logits(self._data.features[others]))
        if labels.ndim == 2:
            return parts.mean(), parts.mean(0)
        return parts.mean(), np.bincount(labels, parts[:, 0]) / np.bincount(labels)


def trial(draw: Draw, size: int) -> dict[str, float]:
    cv = cross_validation(answers := cross_validate(draw.project(size)), "loss")
    (now, by_class), (later, by_class_later) = draw.truth(size), draw.truth(2 * size)
    row = {
        "truth": now,
        "covered": cv.score.low <= now <= cv.score.high,
        "half-width": (cv.score.high - cv.score.low) / 2,
        "bias": cv.score.value - now,
        "absolute error": abs(cv.score.value - now),
    }
    if cv.forecast:
        row["truth at twice"] = later
        row["forecast covered"] = cv.forecast.low <= later <= cv.forecast.high
        row["forecast bias"] = cv.forecast.value - later
        row["forecast absolute error"] = abs(cv.forecast.value - later)
    row["a class is named"] = bool(cv.gains)
    if cv.gains:
        row["gain of the first class named"] = (gains := by_class_later - by_class)[cv.gains[0].label]
        row["gain of the mean class"] = gains.mean()
    if size == REVIEWED:
        old = cross_validate(draw.project(2 * size // 3))
        new = answers.only(np.isin(answers.ids, old.ids))
        before, after = (headline_parts(each.labels, each.logits).mean(1)[None] for each in (old, new))
        groups = None if len(set(old.groups)) == len(old.groups) else old.groups
        evidence = Evidence(before, after, groups, None, design_effect=cv.design_effect)
        change = judge({"probe": evidence}, margin=0.005)["probe"]
        row["review covered"] = change.low <= now - draw.truth(2 * size // 3, size)[0] <= change.high
        row["review says worse"] = change.verdict == "worse"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SIZES))
    parser.add_argument("--draws", type=int, default=100)
    options = parser.parse_args()
    for name in options.names:
        data = photos(name)
        rows = pd.DataFrame(
            {"photos": size, **trial(Draw(data, [seed, size]), size)}
            for size in SIZES[name]
            for seed in range(options.draws)
        ).astype(float)
        means = rows.groupby("photos").mean().rename(index=int)
        means.loc["all"] = rows.mean()
        print(f"\n{name}: means of {options.draws} draws of each size, in per cent")
        print((100 * means.T).round(1).to_string(), flush=True)


if __name__ == "__main__":
    main()
