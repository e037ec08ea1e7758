"""How many photos of new classes "unknown" turns away, beside release 0.2's fifth nearest neighbour.

    python -m benchmarks.unknown                        # the probe, with each class left out in turn
    python -m benchmarks.unknown MODEL_DIR FOLDER...    # in a project: any model, and folders of new classes

Each threshold lets 95 % of validation photos pass. The method was chosen on a frozen MobileNetV4's features
of Imagenette and of the coffee leaves, so the flowers played no part in it.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.race import print_table
from benchmarks.real_photos import photos
from halftone import api
from halftone.data.packed import PREPARED_DIR, SPLITS, PackedSplit
from halftone.inference.inputs import image_files
from halftone.models.ood_index import NeighbourIndex, OodIndex, OodThresholds

HEADER = [
    "New photos",
    *(f"{what}, {when}" for when in ("before", "now") for what in ("Pass", "Turned away", "AUROC")),
]
MOST_PHOTOS, MOST_TRAINING_PHOTOS = 500, 2000


def compared(
    train: np.ndarray, labels: np.ndarray, val: np.ndarray, test: np.ndarray, new: np.ndarray
) -> list[float]:
    offsets = train - train.mean(0)
    directions = np.rint(127 * offsets / np.abs(offsets).max(1, keepdims=True)).astype(np.int8)
    before, figures = NeighbourIndex(train.mean(0), directions, OodThresholds(rising=[])), []
    before = replace(before, usual=OodThresholds.of(before.distances(val)))
    for index in (before, OodIndex.fit(train, labels[:, None] == np.unique(labels), val)):
        usual, other, threshold = index.distances(test), index.distances(new), index.usual.threshold()
        area = roc_auc_score(np.repeat([0, 1], [len(usual), len(other)]), np.append(usual, other))
        figures += [(usual <= threshold).mean(), (other > threshold).mean(), area]
    return figures


def row(name: str, figures: list[float]) -> list[object]:
    return [name, *(f"{100 * figure:.1f} %" for figure in figures)]


def probes() -> None:
    sets, rows = {name: photos(name) for name in ("flowers", "leaves")}, []
    for name, data in sets.items():
        results, features = [], data.features.astype(np.float32)
        for left_out in range(len(data.classes)):
            train, val, test = ((data.splits == split) & (data.targets != left_out) for split in SPLITS)
            train = np.random.default_rng(0).permutation(np.flatnonzero(train))[:MOST_TRAINING_PHOTOS]
            parts = features[train], data.targets[train], features[val], features[test]
            other = sets["leaves" if name == "flowers" else "flowers"].features.astype(np.float32)
            results.append([compared(*parts, new) for new in (features[data.targets == left_out], other)])
        near, far = np.mean(results, 0)
        rows += [row(f"{name}: a class left out", near), row(f"{name}: the other data set", far)]
    print_table("The probe, as a mean over the classes left out", HEADER, rows)


def trained(folder: Path, *others: Path) -> None:
    model, random = api.load_model(folder, "cpu"), np.random.default_rng(0)

    def features(images: map) -> np.ndarray:
        return np.concatenate([model.outputs(model.normalized(model.framed(one)[None]))[2] for one in images])

    splits = [PackedSplit(PREPARED_DIR, name) for name in SPLITS]
    chosen = [random.permutation(len(split))[:MOST_TRAINING_PHOTOS] for split in splits]
    train, val, test = (features(map(split.pixels, rows)) for split, rows in zip(splits, chosen, strict=True))
    rows = []
    for other in others:
        new = features(map(api.read_image, random.permutation(image_files([other]))[:MOST_PHOTOS]))
        rows.append(row(other.name, compared(train, splits[0].labels[chosen[0]], val, test, new)))
    print_table(f"{folder}, with {len(train)} training and {len(test)} test photos", HEADER, rows)


if __name__ == "__main__":
    trained(*map(Path, sys.argv[1:])) if sys.argv[1:] else probes()
