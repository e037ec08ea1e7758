"""A grid of test images with their true and predicted classes."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from halftone.core.markup.numbers import label_list
from halftone.data.balance import from_each_class
from halftone.data.packed import PackedSplit
from halftone.evaluate.run_record import RunRecord
from halftone.report.figures.style import RIGHT, WRONG, class_label, shortened

COLUMNS, ROWS = 10, 2
THUMBNAIL_SIZE = 128
# In pixels of the figure.
CELL_WIDTH, CELL_HEIGHT, TILE, TITLE_HEIGHT = 132, 162, 116, 34


def thumbnail(split: PackedSplit, row: int) -> Image.Image:
    image = split.image(row)
    image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    return image


def predictions_figure(record: RunRecord, split: PackedSplit) -> Figure:
    labels, predictions = record.test.outcomes.labels, record.test.outcomes.predictions
    # The choice depends on the labels alone, so every revision shows the same images.
    rows = from_each_class(labels, COLUMNS * ROWS).tolist()
    width, height = COLUMNS * CELL_WIDTH, TITLE_HEIGHT + math.ceil(len(rows) / COLUMNS) * CELL_HEIGHT
    sheet = Image.new("RGB", (width, height), "white")
    figure = Figure((width / 120, height / 120), dpi=120)

    def write(left: int, top: int, text: str, **style: Any) -> None:
        figure.text(left / width, 1 - top / height, text, **style)

    title = f"{record.variant} on test images: the true class, then the prediction"
    write(8, 22, title, size=10, weight="bold")
    for place, row in enumerate(rows):
        left, top = 8 + place % COLUMNS * CELL_WIDTH, TITLE_HEIGHT + place // COLUMNS * CELL_HEIGHT
        sheet.paste(_tile(thumbnail(split, row)), (left, top))
        mark, colour = ("✓", RIGHT) if np.array_equal(labels[row], predictions[row]) else ("✗", WRONG)
        write(left, top + TILE + 16, _label(record.classes, labels[row], 15), size=8)
        answer = f"{mark} {_label(record.classes, predictions[row], 13)}"
        write(left, top + TILE + 33, answer, size=8, color=colour)
    figure.figimage(np.asarray(sheet))
    return figure


def _label(classes: list[str], target: np.ndarray, length: int) -> str:
    numbers = np.flatnonzero(target).tolist() if target.ndim else [int(target)]
    return shortened(label_list([class_label(classes, number, length) for number in numbers]), length)


def _tile(image: Image.Image) -> Image.Image:
    # Small pictures keep their pixels: smoothing would show more than the model saw.
    method = Image.Resampling.NEAREST if max(image.size) <= 64 else Image.Resampling.LANCZOS
    side = max(image.size)
    square = Image.new("RGB", (side, side), "#f5f7fa")
    square.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    return square.resize((TILE, TILE), method)
