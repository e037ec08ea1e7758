"""Making small real datasets, and running both stages on them."""

import csv
import hashlib
import io
from pathlib import Path

import numpy as np
from PIL import Image

from halftone.core.params import load_params, yaml_text
from halftone.data.data_report import FILES_LIST, FULL_REPORT_FILE, DataReport
from halftone.data.packed import PREPARED_DIR, SPLITS, PackedSplit
from halftone.project.plan.plans import LivePlan
from halftone.project.plan.stages import call_stage

REPOSITORY = Path(__file__).resolve().parents[2]


def picture(seed, height=12, width=12):
    """Noise that differs for every seed, which may be any text."""
    number = int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8])
    return np.random.default_rng(number).integers(0, 256, (height, width, 3), np.uint8)


def encoded(image, kind="PNG", **options):
    output = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(output, kind, **options)
    return output.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_pictures(root, names):
    for name in names:
        write(root / name, encoded(picture(name)))


def write_folders(root, counts):
    """`counts` maps a folder to its number of pictures."""
    write_pictures(root, [f"{folder}/{n:03d}.png" for folder, count in counts.items() for n in range(count)])


def snapshot(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


class Project:
    def configure(self, dataset, limit=None, **data):
        Path("params.yaml").write_text(yaml_text({"dataset": str(dataset), "limit": limit, "data": data}))

    def download(self):
        call_stage("download", LivePlan(load_params()))

    def preprocess(self):
        call_stage("preprocess", LivePlan(load_params()))

    def run(self, dataset, limit=None, **data):
        self.configure(dataset, limit, **data)
        self.download()
        self.preprocess()
        return DataReport.load(FULL_REPORT_FILE)

    def split(self, name):
        return PackedSplit(PREPARED_DIR, name)

    def contents(self):
        """The split and the class of every packed picture, by its pixels."""
        found = {}
        for name in SPLITS:
            split = self.split(name)
            for row, label in enumerate(split.labels):
                found[split.pixels(row).tobytes()] = (name, split.info.classes[label])
        return found

    def rows(self):
        return list(csv.DictReader(FILES_LIST.read_text("utf-8").splitlines()))

    def listed(self):
        return {row["file"]: [label for label in row["label"].split(";") if label] for row in self.rows()}

    def labels_of(self, names):
        contents = self.contents()
        return {name: contents.get(picture(name).tobytes(), (None, None))[1] for name in names}
