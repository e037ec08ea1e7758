"""Showing predictions: as a table, CSV or a grid of pictures."""

import math
from collections.abc import Sequence
from pathlib import Path

from halftone.core.spreadsheets import csv_text
from halftone.formats.images import read_image, shrink
from halftone.formats.packed import TAG_SEPARATOR
from halftone.inference.predict import Prediction

GRID_PICTURES = 64
GRID_COLUMNS = 8


def print_table(predictions: Sequence[Prediction]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def shown(text: str) -> Text:
        return Text("".join(letter if letter.isprintable() else "?" for letter in text))

    names = ("path", "label", "probability", "next", *_labels_column(predictions))
    table = Table(*(Column(name, overflow="fold") for name in names), box=None)
    for prediction in predictions:
        (label, probability), *others = prediction.ranking
        rest = ", ".join(f"{name} {share:.1%}" for name, share in others)
        table.add_row(*map(shown, (str(prediction.path), label, f"{probability:.1%}", rest, *_labels(prediction))))
    console = Console()
    (console if console.is_terminal else Console(width=10_000)).print(table)


def as_csv(predictions: Sequence[Prediction]) -> str:
    rows = ((str(one.path), one.ranking[0][0], round(one.ranking[0][1], 6), *_labels(one)) for one in predictions)
    return csv_text(["path", "label", "probability", *_labels_column(predictions)], rows, quote_text=True)


def _labels(prediction: Prediction) -> list[str]:
    return [] if prediction.labels is None else [TAG_SEPARATOR.join(prediction.labels)]


def _labels_column(predictions: Sequence[Prediction]) -> list[str]:
    return ["labels"] * any(map(_labels, predictions))


def draw_grid(predictions: Sequence[Prediction], path: Path) -> None:
    from matplotlib.figure import Figure

    shown = predictions[:GRID_PICTURES]
    columns = min(GRID_COLUMNS, len(shown))
    rows = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(1.8 * columns, 2.1 * rows), layout="constrained")
    for number, prediction in enumerate(shown, 1):
        label, probability = prediction.ranking[0]
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(shrink(read_image(prediction.path), 256))
        axes.set_title(
            f"{label[:20]} {probability:.0%}\n{prediction.path.name[-24:]}", fontsize=8, parse_math=False
        )
        axes.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, format="jpeg" if path.suffix.lower() in (".jpg", ".jpeg") else "png")
