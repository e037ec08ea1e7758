"""Test accuracy against the time to answer, for a student, its teacher and its frozen network."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from halftone.core.markup.numbers import amount
from halftone.evaluate.seeds import SeedRuns
from halftone.metrics import metrics_of
from halftone.report import choice
from halftone.report.figures.style import SOFT, percent_tick, series, shortened
from halftone.report.results import Results


def accuracy_latency_figure(results: Results, student: SeedRuns) -> Figure:
    candidates = choice.candidates(results, student)
    figure = Figure((6.4, 4.4), layout="constrained")
    axes, teacher = figure.subplots(), candidates[0]
    axes.axhline(teacher.score, color=SOFT, linestyle=":", linewidth=1)
    markers = []
    for index, candidate in enumerate(candidates):
        style, change = series(index), candidate.change
        # The student and its frozen network take the same time, so the second stands a little aside.
        place = candidate.milliseconds * (1.04 if index == 2 else 1)
        if change:
            low, high = (min(max(teacher.score + bound, 0), 1) for bound in (change.low, change.high))
            axes.vlines(place, low, high, color=style["color"])
        markers += axes.plot(place, candidate.score, markersize=8, linestyle="", **style)
    times = [candidate.milliseconds for candidate in candidates]
    axes.set(xscale="log", xlim=(min(times) / 2, max(times) * 2), title="Accuracy against latency")
    axes.set(
        xlabel="Milliseconds a photo, on one CPU thread\nBars: 95 % interval of the gap to the teacher",
        ylabel=f"Test {metrics_of(results.task)[choice.judged_metric(student)]}",
    )
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.yaxis.set_major_formatter(percent_tick)
    axes.grid()
    names = [f"{shortened(candidate.name, 32)}, {amount(candidate.size_mb)} MB" for candidate in candidates]
    figure.legend(markers, names, loc="outside lower center", ncols=2)
    return figure
