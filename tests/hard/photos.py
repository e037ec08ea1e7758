"""Photos that no model gets all right, so that wrong code gives other numbers than right code.

The classes overlap and differ in size, a tenth of the labels are wrong, and some test photos are copies of
training photos.
"""

import csv
import io
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

SIDE = 48
CLASSES = ("common", "fewer", "rare")
TAGS = ("reddish", "greenish", "bluish")
SHARES = (0.6, 0.3, 0.1)
COUNTS = {"train": 150, "val": 100, "test": 60}
WRONG_EVERY = 10
# Of a photo's tint, around its class's. Two classes' tints lie 2.8 of these apart.
TINT_SPREAD = 10


def _recompressed(image):
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return Image.open(content)


ALTERATIONS = {
    "exact": lambda image: image,
    "enlarged": lambda image: image.resize((2 * SIDE, 2 * SIDE), Image.Resampling.BICUBIC),
    "shrunk": lambda image: image.resize((SIDE - 8, SIDE - 8), Image.Resampling.LANCZOS),
    "recompressed": _recompressed,
}


@dataclass(frozen=True)
class HardPhotos:
    # With a folder for each split, and in it one for each class.
    folder: Path
    # By a photo's name: the label that it was filed under, and the labels of a table with several.
    labels: dict[str, int]
    tags: dict[str, np.ndarray]
    # The training photo of each copy in test.
    originals: dict[str, str]

    def labels_of(self, names):
        return np.array([self.labels[name] for name in names])

    def with_tags(self, folder):
        """Writes the same photos with several labels each, and returns the parameters that read them."""
        shutil.copytree(self.folder, folder)
        rows = [[name, name.partition("/")[0], *tags.astype(int)] for name, tags in self.tags.items()]
        with (folder / "tags.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["file", "split", *TAGS], *rows])
        return {"dataset": str(folder), "data.labels_from": "table", "data.label_column": list(TAGS)}


def write_hard_photos(folder):
    random, photos = np.random.default_rng(0), HardPhotos(folder, {}, {}, {})

    def add(name, image, label, tags):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name)
        photos.labels[name], photos.tags[name] = label, tags

    for split, count in COUNTS.items():
        classes = random.permutation(np.repeat(range(3), np.rint(np.multiply(SHARES, count)).astype(int)))
        for number, true in enumerate(classes.tolist()):
            tint = TINT_SPREAD * (2 * np.eye(3)[true] + random.standard_normal(3))
            pixels = 110 + tint + random.normal(0, 35, (8, 8, 1)) + random.normal(0, 12, (8, 8, 3))
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            label = (true + 1) % 3 if number % WRONG_EVERY == 0 else true
            tags = tint + random.normal(0, TINT_SPREAD / 2, 3) > TINT_SPREAD
            image = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC)
            add(f"{split}/{CLASSES[label]}/{split}-{number}.png", image, label, tags)

    # Half are of wrongly labelled photos, which a model gets right only by having seen them.
    originals = list(photos.labels)[: 2 * len(ALTERATIONS) * WRONG_EVERY // 2 : WRONG_EVERY // 2]
    for number, original in enumerate(originals):
        kind, label = list(ALTERATIONS)[number // 2], photos.labels[original]
        name = f"test/{CLASSES[label]}/{kind}-{number}.png"
        add(name, ALTERATIONS[kind](Image.open(folder / original)), label, photos.tags[original])
        photos.originals[name] = original
    return photos
