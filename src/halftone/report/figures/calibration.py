"""Whether a model that says 80 % is right 80 % of the time, and how much better it does by answering less."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from halftone.evaluate.run_record import Calibration, RunRecord
from halftone.report.figures.style import SOFT, percent_tick, series, shortened, sized_figure

# A bin with fewer images shows chance, not calibration.
FEWEST_IMAGES = 10
LEGEND_COLUMNS = 5


def calibration_figure(records: list[RunRecord]) -> Figure:
    figure = sized_figure(9.6, 3.9, math.ceil(len(records) / LEGEND_COLUMNS))
    before, after = figure.subplots(1, 2, sharey=True, gridspec_kw={"wspace": 0.12})
    _reliability(
        before, "Before calibration", [run.test.uncalibrated or run.test.calibration for run in records]
    )
    lines = _reliability(after, "As the model answers", [run.test.calibration for run in records])
    before.set_ylabel("Share that was right")
    return _with_legend(figure, lines, records)


def _reliability(axes: Axes, title: str, runs: list[Calibration]) -> list[Line2D]:
    axes.plot([0, 1], [0, 1], color=SOFT, linewidth=0.8, linestyle="--")
    axes.text(0.02, 0.97, "too modest", color=SOFT, va="top")
    axes.text(0.98, 0.03, "too sure", color=SOFT, ha="right")
    lines = []
    for index, bins in enumerate(runs):
        fewest = min(FEWEST_IMAGES, max(1, sum(bins.images) // 20))
        points = zip(bins.images, bins.confidence, bins.accuracy, strict=True)
        kept = [(confidence, accuracy) for images, confidence, accuracy in points if images >= fewest]
        lines += axes.plot(*zip(*kept, strict=True), linewidth=1.2, clip_on=False, **series(index))
    axes.set(title=title, xlabel="Confidence", xlim=(0, 1), ylim=(0, 1))
    return lines


def coverage_figure(records: list[RunRecord]) -> Figure:
    figure = sized_figure(9.6, 3.5, math.ceil(len(records) / LEGEND_COLUMNS))
    by_distance, by_confidence = figure.subplots(1, 2, sharey=True, gridspec_kw={"wspace": 0.12})
    lines = []
    for index, record in enumerate(records):
        if coverage := record.test.coverage:
            style = {"linewidth": 1.2, "markersize": 3, **series(index)}
            lines += by_confidence.plot(coverage.shares, coverage.by_confidence, **style)
            if coverage.by_distance:
                by_distance.plot(coverage.shares, coverage.by_distance, **style)
    across = {"xlabel": "Coverage: share of test images answered", "xlim": (0, 1.02)}
    by_distance.set(title="Turning away the least familiar", ylabel="Share that was right", **across)
    by_confidence.set(title="Turning away the least confident", **across)
    return _with_legend(figure, lines, [record for record in records if record.test.coverage])


def _with_legend(figure: Figure, lines: list[Line2D], records: list[RunRecord]) -> Figure:
    for axes in figure.axes:
        axes.xaxis.set_major_formatter(percent_tick)
        axes.yaxis.set_major_formatter(percent_tick)
        axes.grid()
    figure.legend(
        lines, [shortened(run.variant, 18) for run in records], loc="lower center", ncols=LEGEND_COLUMNS
    )
    return figure
