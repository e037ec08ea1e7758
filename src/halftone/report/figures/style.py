"""The look that all figures share, and text that is safe to draw."""

import io
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from halftone.core.markup.blocks import printable
from halftone.core.markup.fonts import can_draw, font_families

INK, SOFT, LINE = "#1f2933", "#52606d", "#e1e5ea"
RIGHT, WRONG = "#00795a", "#c2410c"
# Okabe and Ito's colours, which colour-blind readers can tell apart, then three of Paul Tol's.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#332288", "#999933", "#882255")
MARKERS = "osD^vP"


def house_style() -> AbstractContextManager[None]:
    settings: dict[Any, Any] = {
        "backend": "agg",
        "figure.dpi": 120,
        "font.family": font_families(),
        "font.size": 9,
        "text.parse_math": False,  # a class may be called $5
        "text.color": INK,
        "axes.titlesize": 10,
        "axes.titleweight": "bold",
        "axes.titlelocation": "left",
        "axes.labelcolor": SOFT,
        "axes.edgecolor": "#9aa5b1",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "grid.color": LINE,
        "xtick.color": SOFT,
        "ytick.color": SOFT,
        "legend.frameon": False,
        "lines.linewidth": 1.6,
        "lines.markersize": 4,
    }
    # Over the defaults, so that a user's matplotlibrc cannot change a stage's output.
    return matplotlib.rc_context({**matplotlib.rcParamsDefault, **settings})


def sized_figure(width: float, height: float, legend_rows: int = 0) -> Figure:
    """In inches, with fixed margins for short tick labels. Matplotlib's layout engines double the cost."""
    height += (legend := 0.22 * legend_rows + 0.1)
    figure = Figure((width, height))
    figure.subplots_adjust(
        0.75 / width, (0.45 + legend) / height, 1 - 0.25 / width, 1 - 0.32 / height, 0.4, 0.4
    )
    return figure


def series(index: int) -> dict[str, Any]:
    """A variant's colour and marker, the same in every figure."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def percent_tick(fraction: float, _position: float) -> str:
    return f"{round(100 * fraction, 6):g}%"


def shortened(text: str, length: int) -> str:
    """Cut from the middle: the names of classes and layers often differ only at one end."""
    text = printable(text)
    head = length // 2
    return text if len(text) <= length else f"{text[:head]}…{text[head + 1 - length :]}"


def class_label(classes: list[str], index: int, length: int) -> str:
    """The class's name, or its number where no font can draw the name."""
    label = shortened(classes[index], length)
    return label if can_draw(label) else f"class {index}"


def to_png(figure: Figure) -> bytes:
    canvas, png = FigureCanvasAgg(figure), io.BytesIO()
    canvas.draw()  # savefig would draw everything twice
    image = Image.frombuffer("RGBA", canvas.get_width_height(), bytes(canvas.buffer_rgba()))
    image.convert("RGB").save(png, "png", compress_level=3)
    return png.getvalue()
