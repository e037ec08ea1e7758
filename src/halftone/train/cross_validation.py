"""Cross-validates a probe on its cached features, so that every label that was drawn at random is scored.

For each fold, the probe's whole fit is repeated without that fold's images: the weights on the rest of the
training split, and the penalty, thresholds and temperature on the rest of validation. Test labels are only
ever scored. Labels that a model chose are harder than most, so they are only ever learnt from.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from halftone.config.recipe import Loss
from halftone.core.progress import track
from halftone.data.leaks import counted_split
from halftone.data.packed import SPLITS
from halftone.features.linear import DECAYS, USUAL_PENALTY, Head, Regression
from halftone.features.tables import FeatureTable
from halftone.metrics import headline_parts, measure
from halftone.models.out_of_fold import OutOfFold, TrainingSizes
from halftone.models.temperature import fit_temperature
from halftone.task import Task
from halftone.train.fitted_head import PATIENCE

FOLDS = 8
# The learning curve's smaller heads learn from this many folds.
CURVE_FOLDS = (1, 2, 4)
# Further folds are not fitted once this many images have an answer. The interval is under ±0.7 points then.
ENOUGH_IMAGES = 20_000
TRAIN, VAL = 0, 1


@dataclass(frozen=True)
class Pool:
    """All labelled images, one row each."""

    features: np.ndarray
    labels: np.ndarray
    classes: int
    # 0 for train, 1 for validation and 2 for test.
    splits: np.ndarray
    # uint64, from the image's content.
    ids: np.ndarray
    # Copies and related images share a number.
    groups: np.ndarray
    # Whether a model chose the image for labelling.
    chosen: np.ndarray
    # The features of augmented copies of the training images, in their order.
    augmented: Sequence[np.ndarray] = ()

    @classmethod
    def of(cls, prepared: Path, tables: Sequence[FeatureTable]) -> Self:
        parts = [counted_split(prepared, name) for name in SPLITS]
        ids = np.array([int(text, 16) for part in parts for text in part.files.ids], np.uint64)
        groups = [group for part in parts for group in part.files.groups or ()]
        return cls(
            features=np.concatenate([tables[0].of(part) for part in parts]),
            labels=np.concatenate([part.targets for part in parts]),
            classes=len(parts[0].info.classes),
            splits=np.repeat(np.arange(3, dtype=np.uint8), [len(part) for part in parts]),
            ids=ids,
            groups=np.array(groups) if groups else np.unique(ids, return_inverse=True)[1],
            chosen=np.concatenate([part.chosen for part in parts]),
            augmented=[table.of(parts[0]) for table in tables[1:]],
        )

    @property
    def folds(self) -> np.ndarray:
        """By the lowest id in each group, so that new or corrected labels move no other image."""
        members = np.unique(self.groups, return_inverse=True)[1]
        lowest = np.full(members.max() + 1, np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(lowest, members, self.ids)
        return (lowest % np.uint64(FOLDS)).astype(np.int64)[members]


class HeadSettings(NamedTuple):
    """What a probe's recipe says about its head."""

    metric: str = "loss"
    # None chooses it on validation.
    decay: float | None = None
    patience: int = PATIENCE
    balanced: bool = False
    loss: Loss | None = None


class Fit(NamedTuple):
    head: Head
    decay: float
    thresholds: list[float] | None
    temperature: float


class Fitter:
    """Fits heads on parts of a pool. Parts are masks over its rows."""

    def __init__(self, pool: Pool, settings: HeadSettings) -> None:
        self._pool, self._settings, self._task = pool, settings, Task.of_labels(pool.labels)
        train = np.flatnonzero(pool.splits == TRAIN)
        self._regression = Regression(np.concatenate([pool.features[train], *pool.augmented]), pool.classes)
        # For each row of the regression, its row in the pool.
        self._sources = np.tile(train, 1 + len(pool.augmented))

    def path(self, part: np.ndarray, decays: Sequence[float]) -> Iterator[Head]:
        labels, rows = self._pool.labels[self._sources], np.flatnonzero(part[self._sources])
        return self._regression.path(labels, decays, rows, self._class_weights(part), self._settings.loss)

    def fit(self, part: np.ndarray) -> Fit:
        """As the probe is fitted, on the part's training and validation images."""
        pool, settings, task = self._pool, self._settings, self._task
        val = part & (pool.splits == VAL)
        if not val.any():
            decay = settings.decay or USUAL_PENALTY / (part & (pool.splits == TRAIN)).sum()
            return Fit(next(self.path(part, [decay])), decay, task.default_thresholds(pool.classes), 1.0)
        features, labels, weights = pool.features[val], pool.labels[val], self._class_weights(part)
        decays, heads, ranks = [settings.decay] if settings.decay else DECAYS, [], []
        for head in self.path(part, decays):
            logits = head.logits(features)
            loss = float(task.losses(logits, labels, class_weights=weights).mean())
            score = -loss
            if settings.metric != "loss":
                score = measure(logits, labels, task.choose_thresholds(logits, labels))[settings.metric]
            heads.append(head)
            ranks.append((score, -loss))
            best = ranks.index(max(ranks))
            if len(ranks) - 1 - best >= settings.patience:
                break
        logits = heads[best].logits(features)
        return Fit(
            heads[best], decays[best], task.choose_thresholds(logits, labels), fit_temperature(logits, labels)
        )

    def _class_weights(self, part: np.ndarray) -> np.ndarray | None:
        labels = self._pool.labels[part & (self._pool.splits == TRAIN)]
        return self._task.class_weights(labels, self._pool.classes) if self._settings.balanced else None


def cross_validate(pool: Pool, settings: HeadSettings | None = None) -> OutOfFold | None:
    """None if no label can be scored, or if one fold holds the whole training split."""
    folds, train, task = pool.folds, pool.splits == TRAIN, Task.of_labels(pool.labels)
    answered = np.cumsum(np.bincount(folds[~pool.chosen], minlength=FOLDS))
    scored = ~pool.chosen & (folds <= np.searchsorted(answered, ENOUGH_IMAGES))
    # A chosen image is held out only where it would give away a scored one.
    related = np.isin(pool.groups, pool.groups[scored])
    parts = {fold: ~(related & (folds == fold)) for fold in np.unique(folds[scored]).tolist()}
    if not parts or not all((part & train).any() for part in parts.values()):
        return None

    fitter = Fitter(pool, settings or HeadSettings())
    rows = np.flatnonzero(scored)[np.argsort(pool.ids[scored], kind="stable")]
    labels, decays = pool.labels[rows], []
    logits, predictions = np.empty((len(rows), pool.classes), np.float32), np.empty_like(labels)
    for fold, part in track(parts.items(), "Cross-validating"):
        fit, here = fitter.fit(part), folds[rows] == fold
        raw = fit.head.logits(pool.features[rows[here]])
        logits[here], predictions[here] = raw / fit.temperature, task.decide(raw, fit.thresholds)
        decays.append(fit.decay)

    size = float(np.mean([(part & train).sum() for part in parts.values()]))
    points = dict(_smaller_heads(pool, fitter, rows, penalty=float(np.median(decays)) * size))
    points = {smaller: values for smaller, values in points.items() if smaller < size}
    points[size] = headline_parts(labels, logits)
    return OutOfFold(
        ids=pool.ids[rows],
        splits=pool.splits[rows],
        groups=pool.groups[rows],
        labels=labels,
        predictions=predictions,
        logits=logits,
        curve=np.stack(list(points.values()), 1).astype(np.float32),
        sizes=TrainingSizes(whole=int(train.sum()), curve=list(points)),
    )


def _smaller_heads(
    pool: Pool, fitter: Fitter, rows: np.ndarray, penalty: float
) -> Iterator[tuple[float, np.ndarray]]:
    """Points of the learning curve: a mean number of labels, and how the images of `rows` fared with it.

    The folds are cut into equal blocks. A head learns from one block and answers for all the others, so each
    point costs about one fit and averages several. Its decay is `penalty` over its number of labels.
    """
    folds, train, features, labels = pool.folds, pool.splits == TRAIN, pool.features[rows], pool.labels[rows]
    for width in track(CURVE_FOLDS, "Fitting the learning curve"):
        blocks = [train & (folds // width == block) for block in range(FOLDS // width)]
        totals, heads, sizes = np.zeros(labels.reshape(len(rows), -1).shape), np.zeros(len(rows)), []
        for number, block in enumerate(blocks):
            others = folds[rows] // width != number
            if block.any() and others.any():
                head = next(fitter.path(block, [penalty / block.sum()]))
                totals[others] += headline_parts(labels[others], head.logits(features)[others])
                heads += others
                sizes.append(block.sum())
        if heads.all():
            yield float(np.mean(sizes)), totals / heads[:, None]
