"""What accuracy costs: training speed, latency, each precision, and the parts of a training step."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from halftone.core.markup.numbers import amount, speed
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.seeds import SeedRuns
from halftone.metrics import metrics_of
from halftone.report import choice
from halftone.report.figures.style import COLOURS, SOFT, percent_tick, series, shortened
from halftone.report.results import Results
from halftone.report.run_sections import profile_ranges

PRECISION_COLOURS = {"fp32": "#52606d", "tf32": "#009e73", "bf16": "#0072b2", "fp16": "#e69f00"}
# These hold the parts of a step, or lie outside it: stacking them would count time twice.
NOT_PARTS_OF_A_STEP = {"run", "epoch", "step", "validation"}


def accuracy_speed_figure(variants: list[SeedRuns], groups: list[int] | None) -> Figure:
    figure = Figure((5.6, 4.4), layout="constrained")
    axes = figure.subplots()
    markers = []
    for index, runs in enumerate(variants):
        style = series(index)
        axes.vlines(runs.images_per_s, *runs.interval(groups)[1:], color=style["color"])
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


def accuracy_latency_figure(results: Results, student: SeedRuns) -> Figure:
    candidates = choice.candidates(results, student)
    figure = Figure((6.4, 4.4), layout="constrained")
    axes, teacher = figure.subplots(), candidates[0]
    axes.axhline(teacher.score, color=SOFT, linestyle=":", linewidth=1)
    markers = []
    for index, candidate in enumerate(candidates):
        style, change = series(index), candidate.change
        # The student and its frozen network take the same time, so the second stands a little aside.
        place = candidate.milliseconds * (1.08 if index == 2 else 1)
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


def precision_figure(records: list[RunRecord], groups: list[int] | None = None) -> Figure:
    variants = list(dict.fromkeys(record.variant for record in records))
    places = [index + 0.6 * variants.index(record.variant) for index, record in enumerate(records)]
    figure = Figure((11, 1.3 + 0.22 * places[-1]), layout="constrained")
    accuracy, rate, memory, skipped = figure.subplots(1, 4, width_ratios=(3, 2.6, 2, 1.5))

    for place, record in zip(places, records, strict=True):
        colour = PRECISION_COLOURS[record.precision]
        accuracy.hlines(place, *SeedRuns([record]).interval(groups)[1:], color=colour)
        accuracy.plot(record.test.top1, place, "o", color=colour)
    accuracy.set_yticks(places, [f"{shortened(run.variant, 24)}  {run.precision_label}" for run in records])
    accuracy.set_title("Test top-1, 95 % interval")
    accuracy.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    accuracy.xaxis.set_major_formatter(percent_tick)
    accuracy.grid()

    runs = [record.training for record in records]
    emulated = [run.hardware.emulated for run in runs]
    # An emulated run gets no bar: its length would be read as half precision's speed.
    rates = [0 if run.hardware.emulated else run.images_per_s for run in runs]
    peaks, skips = [run.peak_memory_mb for run in runs], [float(run.skipped_steps) for run in runs]
    panels: list[tuple[Axes, str, list[float], list[str]]] = [
        (rate, "Images a second", rates, [speed(run.images_per_s, run.hardware.emulated) for run in runs]),
        (memory, "Peak memory, MB", peaks, list(map(amount, peaks))),
        (skipped, "Skipped steps", skips, [f"{count:,.0f}" for count in skips]),
    ]
    for axes, title, values, labels in panels:
        bars = axes.barh(
            places, values, height=0.7, color=[PRECISION_COLOURS[record.precision] for record in records]
        )
        axes.bar_label(bars, labels, padding=3, size=8, color=SOFT)
        axes.set(title=title, xlim=(0, 1.35 * max(*values, 1)), xticks=[], yticks=[])
        axes.spines["bottom"].set_visible(False)
    for axes in figure.axes:
        axes.set_ylim(places[-1] + 0.7, -0.7)
    if any(emulated):
        note = (
            "Emulated runs have no speed bar: their timings say nothing about real half-precision hardware."
        )
        figure.supxlabel(note, size=8, color=SOFT)
    return figure


def profile_figure(profile: dict[str, dict[str, float]]) -> Figure:
    parts = [name for name in profile_ranges(profile) if name not in NOT_PARTS_OF_A_STEP]
    times = np.array([[ranges.get(name, 0.0) for name in parts] for ranges in profile.values()])
    totals = np.maximum(times.sum(1), [ranges.get("step", 0.0) for ranges in profile.values()])
    shares = times / np.maximum(totals, 1e-9)[:, None]

    figure = Figure((11, 1.4 + 0.36 * len(profile)), layout="constrained")
    axes = figure.subplots()
    places = np.arange(len(profile))
    for index, name in enumerate(parts):
        colour = COLOURS[index % len(COLOURS)]
        bars = axes.barh(places, shares[:, index], 0.7, shares[:, :index].sum(1), color=colour, label=name)
        labels = [f"{share:.0%}" if share >= 0.04 else "" for share in shares[:, index]]
        axes.bar_label(bars, labels, label_type="center", color="white", size=8, weight="bold")
    names = [
        f"{shortened(variant, 24)}, {total:,.1f} ms" for variant, total in zip(profile, totals, strict=True)
    ]
    axes.set_yticks(places, names)
    axes.set(title="Where a training step's time goes", xlim=(0, 1))
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(percent_tick)
    if parts:
        figure.legend(loc="outside lower center", ncols=len(parts))
    return figure
