"""Showing predictions: as a table, CSV or a grid of pictures."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from halftone.core.markup.blocks import printable
from halftone.core.markup.numbers import label_list
from halftone.core.spreadsheets import csv_text
from halftone.data.images.decode import read_image, shrink
from halftone.data.images.deep import ValueRange
from halftone.data.packed import TAG_SEPARATOR
from halftone.inference.predict import Prediction

GRID_PICTURES = 64
GRID_COLUMNS = 8


def print_table(predictions: Sequence[Prediction]) -> None:
    names = ("path", "label", "probability", "next", *_more_columns(predictions))
    table = Table(*(Column(name, overflow="fold") for name in names), box=None)
    for prediction in predictions:
        (label, probability), *others = prediction.ranking
        rest = ", ".join(f"{name} {share:.1%}" for name, share in others)
        cells = str(prediction.path), label, f"{probability:.1%}", rest, *_more(prediction).values()
        table.add_row(*(Text(printable(cell)) for cell in cells))
    console = Console()
    (console if console.is_terminal else Console(width=10_000)).print(table)


def as_csv(predictions: Sequence[Prediction], top: int) -> str:
    """The runners-up come last, as `label_2`, `probability_2` and so on, so no other column moves."""
    ranks = min([top, *(len(one.ranking) for one in predictions)])
    header = ["path", "label", "probability", *_more_columns(predictions)]
    header += [f"{column}_{rank}" for rank in range(2, ranks + 1) for column in ("label", "probability")]
    rows = []
    for one in predictions:
        cells = [cell for label, share in one.ranking[:ranks] for cell in (label, round(share, 6))]
        rows.append([str(one.path), *cells[:2], *_more(one).values(), *cells[2:]])
    return csv_text(header, rows, quote_text=True)


def _more(prediction: Prediction) -> dict[str, str]:
    cells = {} if prediction.labels is None else {"labels": TAG_SEPARATOR.join(prediction.labels)}
    flags = {"known": prediction.known, "accepted": prediction.accepted}
    return cells | {name: str(flag).lower() for name, flag in flags.items() if flag is not None}


def _more_columns(predictions: Sequence[Prediction]) -> list[str]:
    return list(_more(predictions[0])) if predictions else []


def draw_grid(predictions: Sequence[Prediction], path: Path, value_range: ValueRange | None) -> None:
    from matplotlib.figure import Figure

    from halftone.core.markup.fonts import can_draw, font_families

    shown, stand_ins = predictions[:GRID_PICTURES], dict[str, str]()

    def drawable(text: str) -> str:
        return text if can_draw(text) else stand_ins.setdefault(text, f"[{len(stand_ins) + 1}]")

    columns = min(GRID_COLUMNS, len(shown))
    rows = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(1.8 * columns, 2.1 * rows), layout="constrained")
    for number, prediction in enumerate(shown, 1):
        label, probability = prediction.ranking[0]
        answer = f"{drawable(label)[:20]} {probability:.0%}"
        if prediction.labels is not None:
            answer = label_list(list(map(drawable, prediction.labels)))[:26]
        if prediction.known is False:
            answer = f"unknown ({answer[:16]})"
        elif prediction.accepted is False:
            answer = f"unsure ({answer[:17]})"
        assert prediction.path is not None
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(shrink(read_image(prediction.path, value_range), 256))
        title = f"{answer}\n{drawable(prediction.path.name[-24:])}"
        axes.set_title(title, fontsize=8, parse_math=False, family=font_families())
        axes.set_axis_off()
    for text, stand_in in stand_ins.items():
        print(f"{path}: no font here draws {printable(text)}, so it is shown as {stand_in}", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, format="jpeg" if path.suffix.lower() in (".jpg", ".jpeg") else "png")
