"""A heat map of where half precision loses or overflows values, layer by layer."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from halftone.report.figures.style import SOFT, WRONG, shortened
from halftone.train.diagnostics import LayerNumerics, NumericsRecord

LAYERS_NAMED = 40
SHADES = colormaps["Blues"].with_extremes(bad="#e1e5ea")


class Measure(NamedTuple):
    name: str
    value: Callable[[LayerNumerics], float | None]
    # Five values from harmless to worst, spread evenly over the shades.
    stops: tuple[float, ...]
    pattern: str

    def severity(self, layer: LayerNumerics) -> float:
        if (value := self.value(layer)) is None:
            return math.nan
        sign = 1 if self.stops[-1] > self.stops[0] else -1
        return float(np.interp(sign * value, sign * np.array(self.stops), np.linspace(0, 1, 5)))


LOST = (0, 0.01, 0.1, 0.5, 1)
MEASURES = (
    Measure("lost to underflow, no scale", lambda layer: layer.underflow_unscaled, LOST, "{:.0%}"),
    Measure("lost to underflow, scaled", lambda layer: layer.underflow_scaled, LOST, "{:.0%}"),
    Measure("bits of headroom", lambda layer: layer.headroom_bits, (8, 4, 2, 1, 0), "{:g}"),
    Measure("cosine with fp32", lambda layer: layer.agreement, (1, 0.99, 0.9, 0.5, 0), "{:g}"),
)


def numerics_figure(variant: str, record: NumericsRecord) -> Figure:
    names = list(dict.fromkeys(layer.layer for half in record.formats.values() for layer in half.layers))
    severity = np.full((len(record.formats) * len(MEASURES), len(names)), np.nan)
    labels, flagged = [], {}
    for block, (half_name, half) in enumerate(record.formats.items()):
        labels += [f"{half_name}: {measure.name}" for measure in MEASURES]
        for layer in half.layers:
            column, top = names.index(layer.layer), block * len(MEASURES)
            severity[top : top + len(MEASURES), column] = [measure.severity(layer) for measure in MEASURES]
            if layer.problem:
                flagged[block, column] = layer.problem

    figure = Figure((11, 4.4))
    axes = figure.add_axes((0.19, 0.37, 0.62, 0.5))
    axes.imshow(severity, cmap=SHADES, vmin=0, vmax=1, aspect="auto", interpolation="none")
    for block in range(1, len(record.formats)):
        axes.axhline(block * len(MEASURES) - 0.5, color="white", linewidth=4)
    for (block, column), problem in flagged.items():
        row = block * len(MEASURES) + (2 if problem == "overflow" else 1)
        axes.plot(column, row, marker="X", color="red", markeredgecolor="white", markersize=9)
    axes.set_yticks(range(len(labels)), labels, size=8)
    _name_layers(axes, names, {column for _, column in flagged})
    axes.tick_params(axis="y", length=0)
    axes.spines[:].set_visible(False)

    scales = ", ".join(f"{name} {half.loss_scale:,g}" for name, half in record.formats.items())
    figure.text(0.01, 0.95, f"{variant}: half precision, from first layer to last", size=10, weight="bold")
    note = f"On {record.images:,} images. Loss scale: {scales}."
    note += " Darker is closer to a limit; only a red cross is a problem."
    if np.isnan(severity).any():
        note += " Grey: a frozen layer, or no finite gradient."
    figure.text(0.01, 0.905, note, size=8, color=SOFT)
    _draw_key(figure.add_axes((0.825, 0.37, 0.17, 0.5)), len(record.formats))
    return figure


def _name_layers(axes: Axes, names: list[str], flagged: set[int]) -> None:
    """As many names as fit, those of problem layers first."""
    gap = math.ceil(len(names) / LAYERS_NAMED)
    columns: list[int] = []
    for column in [*sorted(flagged), *range(len(names))]:
        if all(abs(column - taken) >= gap for taken in columns):
            columns.append(column)
    axes.set_xticks(columns, [shortened(names[column], 24) for column in columns], rotation=90, size=7)
    for column, label in zip(columns, axes.get_xticklabels(), strict=True):
        if column in flagged:
            label.set(color=WRONG, weight="bold")


def _draw_key(axes: Axes, formats: int) -> None:
    """Beside each row, the values that its shades stand for."""
    rows = MEASURES * formats
    shades = np.tile(np.linspace(0, 1, 5), (len(rows), 1))
    axes.pcolormesh(shades, cmap=SHADES, vmin=0, vmax=1, edgecolors="white", linewidth=3)
    for row, measure in enumerate(rows):
        for column, stop in enumerate(measure.stops):
            colour = "white" if column > 2 else "black"
            text = measure.pattern.format(stop)
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=6.5, color=colour)
    axes.text(0, -0.2, "Key", size=8, color=SOFT)
    axes.invert_yaxis()
    axes.set_axis_off()
