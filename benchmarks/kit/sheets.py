"""CIFAR-10 as JPEG contact sheets, at a third of its size. They suit a race, but no claim of accuracy."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

# Tiles line up with JPEG's blocks, so that no image bleeds into its neighbour.
SIDE, A_SHEET = 32, 1000
INDEX_FILE = "index.json"
_BATCH_FILES = {"train": "data_batch_1.bin", "test": "test_batch.bin"}


def write_sheets(
    folder: Path, classes: list[str], splits: dict[str, tuple[np.ndarray, list[int]]], quality: int
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (images, _) in splits.items():
        for start in range(0, len(images), A_SHEET):
            column = Image.fromarray(images[start : start + A_SHEET].reshape(-1, SIDE, 3))
            column.save(
                folder / f"{name}-{start:05d}.jpg", quality=quality, subsampling="4:4:4", optimize=True
            )
    labels = {name: labels for name, (_, labels) in splits.items()}
    (folder / INDEX_FILE).write_text(json.dumps({"classes": classes, "labels": labels}))


def write_batches(sheets: Path, folder: Path) -> None:
    """In CIFAR's binary layout, which Halftone reads."""
    index = json.loads((sheets / INDEX_FILE).read_text())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "batches.meta.txt").write_text("\n".join(index["classes"]))
    for name, labels in index["labels"].items():
        column = np.concatenate(
            [np.asarray(Image.open(path)) for path in sorted(sheets.glob(f"{name}-*.jpg"))]
        )
        planes = column.reshape(-1, SIDE, SIDE, 3).transpose(0, 3, 1, 2).reshape(len(labels), -1)
        np.column_stack([np.array(labels, np.uint8), planes]).tofile(folder / _BATCH_FILES[name])
