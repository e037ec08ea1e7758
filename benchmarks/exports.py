"""Exported files side by side: size, time for a photo, and answers.

    python -m benchmarks.exports PHOTOS MODEL_DIR... [--int8] [--any-size]

Run it in the models' project. PHOTOS is the dataset's folder, whose test photos are read at their own size.
The files take turns on one thread, a photo each, and are timed in CPU time. Speed-ups are over the first.
"""

import argparse
import csv
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.race import print_table
from halftone import api
from halftone.data.data_report import FILES_LIST
from halftone.inference.export.write import Options, export_onnx

MOST_PHOTOS = 40


def milliseconds(file: api.Model, image: np.ndarray) -> tuple[float, float]:
    """For the graph alone, and with the resizing. An untimed pass first warms the CPU's caches."""
    file.run(file.framed(image)[None])
    started = time.process_time()
    view = file.framed(image)[None]
    framed = time.process_time()
    file.run(view)
    return 1000 * (time.process_time() - framed), 1000 * (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exports", description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--any-size", action="store_true")
    arguments, os.environ["OMP_NUM_THREADS"] = parser.parse_args(), "1"
    with FILES_LIST.open(encoding="utf-8") as listing:
        paths = [arguments.photos / row["file"] for row in csv.DictReader(listing) if row["split"] == "test"]
    images = list(map(api.read_image, np.random.default_rng(0).permutation(paths)[:MOST_PHOTOS]))

    files, rows = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for folder in arguments.models:
            options = Options(arguments.any_size, arguments.int8, min_agreement=0)
            print(*export_onnx(folder, path := Path(scratch, "model.onnx"), options), sep="\n")
            files.append(api.load_model(path))
            answers = (api.predict(model, images) for model in (files[-1], api.load_model(folder, "cpu")))
            same = [
                (one["label"], one.get("labels")) == (other["label"], other.get("labels"))
                for one, other in zip(*answers, strict=True)
            ]
            rows.append([str(folder), f"{path.stat().st_size / 1e6:.2f}", f"{np.mean(same):.1%}"])
    medians = np.median([[milliseconds(file, image) for file in files] for image in images], 0)
    for row, times in zip(rows, medians, strict=True):
        row += [f"{value:.1f}" for value in (*times, *medians[0] / times)]
    header = [
        "Model",
        "MB",
        "The folder's answer",
        "ms",
        "ms with resizing",
        "Speed-up",
        "Speed-up with resizing",
    ]
    print_table(f"{len(images)} test photos", header, rows)


if __name__ == "__main__":
    main()
