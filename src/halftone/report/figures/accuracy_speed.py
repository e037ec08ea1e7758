"""Test accuracy against training speed."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from halftone.evaluate.intervals import wilson_interval
from halftone.metrics import metrics_of
from halftone.report.figures.style import percent_tick, series, shortened
from halftone.report.results import SeedRuns


def accuracy_speed_figure(variants: list[SeedRuns]) -> Figure:
    figure = Figure((5.6, 4.4), layout="constrained")
    axes = figure.subplots()
    markers = []
    for index, runs in enumerate(variants):
        style = series(index)
        axes.vlines(
            runs.images_per_s, *wilson_interval(runs.top1, runs.main.test.images), color=style["color"]
        )
        markers += axes.plot(runs.images_per_s, runs.top1, markersize=7, linestyle="", **style)
    speeds = [runs.images_per_s for runs in variants]
    if max(speeds) > 10 * min(speeds) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.set_xlim(0, 1.1 * max(*speeds, 1))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.yaxis.set_major_formatter(percent_tick)
    emulated = " (emulated half precision)" if any(runs.emulated for runs in variants) else ""
    axes.set(
        title="Accuracy against speed",
        xlabel=f"Training images a second{emulated}",
        ylabel=f"Test {metrics_of(variants[0].main.task)['top1']}, with its 95 % interval",
    )
    axes.grid()
    names = [shortened(runs.main.variant, 18) for runs in variants]
    figure.legend(markers, names, loc="outside lower center", ncols=3)
    return figure
