"""A probe's cross-validated score against its number of training labels, with the forecast."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from halftone.evaluate.run_record import CrossValidation, RunRecord
from halftone.metrics import headline, metrics_of
from halftone.report.figures.style import COLOURS, percent_tick, shortened, sized_figure


def learning_curve_figure(record: RunRecord, cv: CrossValidation) -> Figure:
    figure = sized_figure(7, 3.7)
    axes = figure.subplots()
    sizes, values, lows, highs = np.array([(at.labels, at.value, at.low, at.high) for at in cv.curve]).T
    axes.fill_between(sizes, lows, highs, color=COLOURS[0], alpha=0.15, linewidth=0)
    axes.plot(sizes, values, marker="o", color=COLOURS[0], label="cross-validated")
    if ahead := cv.forecast:
        axes.plot([sizes[-1], ahead.labels], [values[-1], ahead.value], color=COLOURS[3], linestyle="--")
        reach = [[ahead.value - ahead.low], [ahead.high - ahead.value]]
        axes.errorbar(
            ahead.labels, ahead.value, reach, marker="D", color=COLOURS[3], capsize=4, label="forecast"
        )
        sizes = np.append(sizes, ahead.labels)
    axes.set(
        title=f"{shortened(record.variant, 24)}: would more labels help?",
        xlabel="Training labels",
        ylabel=f"{metrics_of(record.task)[headline(record.task)]}, with its 95 % interval",
        xscale="log",
    )
    axes.set_xticks(sizes, [f"{size:,.0f}" for size in sizes])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(percent_tick)
    axes.grid()
    axes.legend(loc="lower right")
    return figure
