"""An exported file's size, latency and answers, in full and with `--int8 --any-size`.

    python -m benchmarks.exports MODEL_DIR PHOTOS

Run it in the model's project. PHOTOS is the dataset's folder, whose test photos are read at their own size.
"""

import csv
import sys
import tempfile
from pathlib import Path

import numpy as np

from halftone import api
from halftone.data.data_report import FILES_LIST
from halftone.data.packed import names_of
from halftone.inference.export.trial import Trial
from halftone.inference.export.write import Options, export_onnx


def main(folder: Path, photos: Path) -> None:
    with FILES_LIST.open(encoding="utf-8") as listing:
        files = [photos / row["file"] for row in csv.DictReader(listing) if row["split"] == "test"]
    images, model = list(map(api.read_image, files)), api.load_model(folder, "cpu")
    expected = api.predict(model, images)
    with tempfile.TemporaryDirectory() as scratch:
        for name, options in {
            "full": Options(),
            "--int8 --any-size": Options(any_size=True, int8=True),
        }.items():
            print(*export_onnx(folder, file := Path(scratch, "model.onnx"), options), sep="\n")
            trial = Trial.of(file.read_bytes(), images)
            same = np.mean(
                [model.classes[own] == one["label"] for own, one in zip(trial.label, expected, strict=True)]
            )
            line = f"{name}: {trial.size / 1e6:.1f} MB, {trial.milliseconds:.1f} ms with resizing; "
            line += f"predict's label for {same:.1%} of {len(files)} test photos"
            if model.thresholds:
                pairs = zip(trial.labels, expected, strict=True)
                sets = np.mean([names_of(own, model.classes) == one["labels"] for own, one in pairs])
                line += f", and its set of labels for {sets:.1%}"
            print(line, flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
