"""How many photos of new classes "unknown" turns away, beside release 0.2's fifth nearest neighbour.

    python -m benchmarks.unknown                        # the probe, with each class left out in turn
    python -m benchmarks.unknown MODEL_DIR FOLDER...    # in a project: any model, and folders of new classes

Each threshold lets 95 % of validation photos pass. The method was chosen on the flowers, the coffee leaves,
Imagenette and CIFAR-10. The shipped sample of Fashion-MNIST played no part in that:

    python -m benchmarks.unknown --sample               # the probe and the student, on six of its ten classes
"""

import gzip
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks import ROOT
from benchmarks.race import print_table
from benchmarks.real_photos import photos
from benchmarks.workspace import WORK, params_with, stage
from halftone import api
from halftone.config.recipe import ProbeRecipe
from halftone.core.params import yaml_text
from halftone.core.progress import track
from halftone.data.packed import PREPARED_DIR, SPLITS, PackedSplit
from halftone.inference.inputs import image_files
from halftone.inference.split_outputs import ProbeOutputs, split_outputs
from halftone.models.ood_index import OodIndex, OodThresholds

HEADER = [
    "New photos",
    *(f"{what}, {when}" for when in ("before", "now") for what in ("Pass", "Turned away", "AUROC")),
]
# Dress, coat, sandal and shirt.
SAMPLE_NEW_CLASSES = (3, 4, 5, 6)
MOST_PHOTOS, MOST_TRAINING_PHOTOS = 500, 2000


def compared(
    train: np.ndarray, labels: np.ndarray, val: np.ndarray, test: np.ndarray, new: np.ndarray
) -> list[float]:
    offsets = train - train.mean(0)
    directions = np.rint(127 * offsets / np.abs(offsets).max(1, keepdims=True)).astype(np.int8)
    before, figures = OodIndex(OodThresholds(rising=[]), train.mean(0), directions), []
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


def on_sample() -> None:
    """Trains on every class but four, each of which is near one that stays."""
    with gzip.open(ROOT / "data/sample/train-images-idx3-ubyte.gz") as file:
        images = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 28, 28)
    with gzip.open(ROOT / "data/sample/train-labels-idx1-ubyte.gz") as file:
        labels = np.frombuffer(file.read(), np.uint8, offset=8)
    project = WORK / "unknown"
    for label in range(10):
        is_new = label in SAMPLE_NEW_CLASSES
        (folder := project / ("new" if is_new else "photos") / str(label)).mkdir(parents=True, exist_ok=True)
        for number, pixels in enumerate(images[labels == label][: 125 if is_new else 200]):
            Image.fromarray(pixels).save(folder / f"{number}.png")
    changes = {"dataset": "photos", "variants": ["probe", "student"], "data.val_fraction": 0.25}
    changes |= {"recipes.probe.image_size": 112, "recipes.student.image_size": 96}
    (project / "params.yaml").write_text(yaml_text(params_with(changes)))
    with chdir(project):
        for step in ("download", "preprocess", "features", "teach", "train probe", "train student"):
            subprocess.run(stage(*step.split()), check=True, stdout=sys.stderr)
        for name in ("probe", "student"):
            trained(Path("models", name), Path("new"))


def trained(folder: Path, *others: Path) -> None:
    model, random = api.load_model(folder, "cpu"), np.random.default_rng(0)

    def features(files: np.ndarray) -> np.ndarray:
        views = [model.framed(api.read_image(file)) for file in files]
        batches = [np.stack(list(same)) for _, same in groupby(views, np.shape)]
        return np.concatenate([model.outputs(model.normalized(batch))[2] for batch in batches])

    is_probe = isinstance(model.recipe, ProbeRecipe)
    outputs = ProbeOutputs(folder) if is_probe else partial(split_outputs, model)
    splits = [PackedSplit(PREPARED_DIR, name) for name in SPLITS]
    chosen = [random.permutation(len(split))[:MOST_TRAINING_PHOTOS] for split in splits]
    train, val, test = (outputs(split, rows).features for split, rows in zip(splits, chosen, strict=True))
    rows = []
    for other in others:
        files = random.permutation(image_files([other]))[:MOST_PHOTOS]
        new = np.concatenate(
            [features(files[start : start + 32]) for start in track(range(0, len(files), 32), "Batches")]
        )
        rows.append(row(other.name, compared(train, splits[0].labels[chosen[0]], val, test, new)))
    print_table(f"{folder}, with {len(train)} training and {len(test)} test photos", HEADER, rows)


if __name__ == "__main__":
    if sys.argv[1:] == ["--sample"]:
        on_sample()
    elif sys.argv[1:]:
        trained(*map(Path, sys.argv[1:]))
    else:
        probes()
