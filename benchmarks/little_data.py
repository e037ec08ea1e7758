"""Do the cross-validated interval and the forecast hold on little data?

Each draw takes some labelled photos at random, splits them 70/10/20 as a project does, and runs the probe's
own cross-validation. The truth is the score of that project's probe on all the photos that were not drawn.
The forecast's truth is the score after as many photos again are added. Copies are drawn together.

    python -m benchmarks.little_data [--draws N] [flowers] [leaves] [leaves-multi]
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks.real_photos import Photos, photos
from halftone.evaluate.learning_curve import cross_validation
from halftone.metrics import headline_parts
from halftone.train.cross_validation import Fitter, HeadSettings, Pool, cross_validate

SIZES = {"flowers": (100, 200, 400, 800), "leaves": (100, 200, 400), "leaves-multi": (200, 400)}


def drawn(data: Photos, size: int, seed: int) -> tuple[Pool, Pool, np.ndarray]:
    """A project of about `size` photos, the same with twice as many, and the rows of all photos by turn."""
    random, members = np.random.default_rng([seed, size]), np.unique(data.groups, return_inverse=True)[1]
    turns = random.permutation(members.max() + 1)[members]
    splits = random.choice(3, members.max() + 1, p=[0.7, 0.1, 0.2])[members]
    ids, order = random.integers(2**63, size=len(members), dtype=np.uint64), np.argsort(turns)

    def first(count: int) -> Pool:
        rows = order[turns[order] < turns[order[count]]]
        chosen = np.zeros(len(rows), bool)
        return Pool(
            data.features[rows],
            data.targets[rows],
            len(data.classes),
            splits[rows],
            ids[rows],
            turns[rows],
            chosen,
        )

    return first(size), first(2 * size), order


def truth(pool: Pool, data: Photos, rows: np.ndarray) -> tuple[float, np.ndarray]:
    """The probe's score on those photos, and each class's."""
    head = Fitter(pool, HeadSettings()).fit(np.ones(len(pool.ids), bool)).head
    labels = data.targets[rows]
    parts = headline_parts(labels, head.logits(data.features)[rows])
    return parts.mean(), parts.mean(0) if labels.ndim == 2 else np.bincount(
        labels, parts[:, 0]
    ) / np.bincount(labels)


def draw(data: Photos, size: int, seed: int) -> dict[str, float]:
    pool, doubled, order = drawn(data, size, seed)
    cv = cross_validation(cross_validate(pool), "loss")
    now, by_class = truth(pool, data, order[len(pool.ids) :])
    later, by_class_later = truth(doubled, data, order[len(doubled.ids) :])
    row = {
        "truth": now,
        "covered": cv.score.low <= now <= cv.score.high,
        "half-width": (cv.score.high - cv.score.low) / 2,
        "bias": cv.score.value - now,
        "error": abs(cv.score.value - now),
    }
    if cv.forecast:
        row["truth at twice"] = later
        row["forecast covered"] = cv.forecast.low <= later <= cv.forecast.high
        row["forecast bias"] = cv.forecast.value - later
        row["forecast error"] = abs(cv.forecast.value - later)
    if cv.gains:
        row["gain of the first class named"] = (gains := by_class_later - by_class)[cv.gains[0].label]
        row["gain of a mean class"] = gains.mean()
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SIZES))
    parser.add_argument("--draws", type=int, default=100)
    options = parser.parse_args()
    for name in options.names:
        data = photos(name)
        rows = pd.DataFrame(
            {"photos": size, **draw(data, size, seed)}
            for size in SIZES[name]
            for seed in range(options.draws)
        ).astype(float)
        means = rows.groupby("photos").mean().rename(index=int)
        means.loc["all"] = rows.mean()
        print(f"\n{name}: means of {options.draws} draws of each size, in per cent")
        print((100 * means.T).round(1).to_string(), flush=True)


if __name__ == "__main__":
    main()
