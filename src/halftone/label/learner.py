"""The head that follows the labelling, and its score."""

from dataclasses import dataclass

import numpy as np

from halftone.evaluate.intervals import headline_interval
from halftone.features.linear import USUAL_PENALTY, Head, Regression
from halftone.task import Task


@dataclass(frozen=True)
class Score:
    """Top-1, or mAP for several labels an image, with its 95 % interval."""

    value: float
    low: float
    high: float
    photos: int
    skipped: int


class Learner:
    def __init__(self, features: np.ndarray, training: np.ndarray, groups: np.ndarray) -> None:
        """`training` flags the training split. Copies, and the photos of one group, share a number."""
        self._features, self._training, self._groups = features, training, groups
        # Prepared once for all training photos, with or without a label, so that each refit is quick.
        self._regression = Regression(features[training], 0)
        self._last: dict[tuple[object, ...], Head] = {}

    def logits(self, targets: np.ndarray, labelled: np.ndarray, classes: list[str]) -> np.ndarray | None:
        """Of all photos, from a head fitted on the labelled training photos. None until those differ.

        The penalty is fixed, so the validation photos are as unseen as the test photos, and both can score.
        """
        targets, rows = targets[self._training], np.flatnonzero(labelled[self._training])
        if len(np.unique(targets[rows], axis=0)) < 2:
            return None
        self._regression.classes, kind = len(classes), (targets.ndim, *classes)
        head = self._regression.fit(targets, USUAL_PENALTY / len(rows), rows, start=self._last.get(kind))
        self._last = {kind: head}
        return head.logits(self._features)

    def score(
        self, logits: np.ndarray, targets: np.ndarray, labelled: np.ndarray, skipped: np.ndarray
    ) -> Score | None:
        """On the validation and test photos alone.

        People skip the hard photos. So the interval's low end counts each skipped one as wrong, and its
        high end as right.
        """
        task, scored, skipped = Task.of_labels(targets), labelled & ~self._training, skipped & ~self._training
        if not task.flags(targets[scored], logits.shape[1]).any():
            return None

        def interval(rows: np.ndarray, assumed: np.ndarray) -> tuple[float, float, float]:
            labels = targets.copy()
            labels[skipped] = assumed
            found = headline_interval(logits[rows], labels[rows], groups=self._groups[rows])
            return found.value, found.low, found.high

        right, wrong = task.decide(logits[skipped]), task.decide(-logits[skipped])
        value, low, high = interval(scored, right)
        if skipped.any():
            low = min(low, interval(scored | skipped, wrong)[1])
            high = max(high, interval(scored | skipped, right)[2])
        return Score(value, low, high, int(scored.sum()), int(skipped.sum()))
