"""Small projects to label in. The data is really prepared, and the features are made up from the pixels."""

import csv
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient
from PIL import Image

from benchmarks.synthetic import write_features
from halftone.data.packed import PARTS, PREPARED_DIR, PackedSplit
from halftone.features.tables import image_keys
from halftone.label.server import label_app
from halftone.label.session import Session
from tests.data.copies import textured
from tests.support import run_stages, small

# Class names that are markup, a formula, or need quotes.
CLASSES = ("<img src=x onerror=alert(1)>", "=green", 'blue, "dark"')
CORRECTIONS = Path("corrections.csv")


def write_photos(folder, count, in_folders=False):
    """Returns the true class by file. Classes differ in colour, and one photo has a smaller copy."""
    truth = {}
    for number in range(count):
        pixels = np.array(textured(number, (96, 72))) // 2
        pixels[..., number % 3] += 110
        name = f"{'abc'[number % 3]}/{number}.png" if in_folders else f"={number} <b>.png"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)
        truth[name] = "abc"[number % 3] if in_folders else CLASSES[number % 3]
    copy = name.replace(".png", " small.png")
    Image.fromarray(pixels).resize((80, 60)).save(folder / copy)
    return truth | {copy: truth[name]}


def prepare(dataset, changes=None):
    """In the working folder."""
    if not CORRECTIONS.exists():
        CORRECTIONS.write_text("file,label\n")
    params = small(
        {"dataset": str(dataset), "limit": None, "data.corrections": str(CORRECTIONS)} | (changes or {})
    )
    run_stages(params, "download", "preprocess")
    parts = [PackedSplit(PREPARED_DIR, name) for name in PARTS]
    images = [part.image(row) for part in parts for row in range(len(part))]
    colours = np.array([np.asarray(image).mean((0, 1)) for image in images])
    greys = np.array([np.ravel(image.convert("L").resize((8, 8))) for image in images], float)
    features = np.hstack([np.tile(colours, 8), greys - greys.mean(1, keepdims=True)])
    write_features(Path(), np.concatenate(list(map(image_keys, parts))), features)


def rows(path=CORRECTIONS):
    """The (label, source) of each file, as a person would read them."""
    with path.open(newline="") as file:
        return {
            row["file"].lstrip("'"): (row["label"].lstrip("'"), row["source"]) for row in csv.DictReader(file)
        }


class Tab:
    """Talks to a server as the page does."""

    def __init__(self, session=None):
        self.session = session or Session(CORRECTIONS)
        self.client, self.seen = TestClient(label_app(self.session), base_url="http://127.0.0.1"), {}

    def post(self, path, body):
        content = self.client.post(f"/api/{path}", json=body).json()
        self.seen |= {file: state["row"] for file, state in content.get("states", {}).items()}
        return content

    def cards(self, view="label", kind=None):
        sections = self.post("page", {"view": view})["sections"]
        return {
            card["file"]: card for one in sections if kind in (None, one["kind"]) for card in one["cards"]
        }

    def answer(self, labels, view="label", action="label"):
        """`labels` has a class, or a list of them, by file."""
        answers = [
            {"file": file, "action": action, "labels": [names] if isinstance(names, str) else names}
            | {"seen": self.seen.get(file)}
            for file, names in labels.items()
        ]
        return self.post("answers", {"view": view, "answers": answers})

    def label_batch(self, truth):
        batch = {file: truth[file] for file in self.cards()}
        assert "states" in self.answer(batch)
        return batch

    def score(self):
        return self.client.get("/api/score").json()
