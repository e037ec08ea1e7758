"""The logistic head beside scikit-learn's, on the flowers' features: a fit at each of seven decays."""

import time
from collections.abc import Callable

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.real_photos import photos
from halftone.features.linear import DECAYS, Regression
from halftone.task import SINGLE_LABEL

PATH = DECAYS[:7]


def ours(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    *_, head = Regression(features, labels.max() + 1).path(labels, PATH)
    return SINGLE_LABEL.probabilities(head.logits(features))


def theirs(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    scaled, model = (features - features.mean(0)) / features.std(0), LogisticRegression(warm_start=True)
    for decay in PATH:
        model.set_params(C=1 / (decay * len(labels))).fit(scaled, labels)
    return model.predict_proba(scaled)


def timed(fit: Callable[..., np.ndarray], *data: np.ndarray) -> tuple[float, np.ndarray]:
    """The least CPU time of three."""
    seconds = []
    for _ in range(3):
        started, probabilities = time.process_time(), fit(*data)
        seconds.append(time.process_time() - started)
    return min(seconds), probabilities


if __name__ == "__main__":
    flowers = photos("flowers")
    print("| Photos | Halftone, CPU s | scikit-learn, CPU s | Largest difference in a probability |")
    print("|--:|--:|--:|--:|")
    for count in (200, 1000, len(flowers.targets)):
        rows = np.random.default_rng(0).permutation(len(flowers.targets))[:count]
        (first, one), (second, other) = (
            timed(fit, flowers.features[rows], flowers.targets[rows]) for fit in (ours, theirs)
        )
        print(f"| {count:,} | {first:.2f} | {second:.2f} | {np.abs(one - other).max():.3f} |")
