"""Every variant at every precision: accuracy, speed, memory and skipped steps."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from halftone.core.markup.numbers import amount
from halftone.evaluate.intervals import wilson_interval
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.wording import precision_name, speed
from halftone.report.figures.style import SOFT, percent_tick, shortened

COLOURS = {"fp32": "#52606d", "tf32": "#009e73", "bf16": "#0072b2", "fp16": "#e69f00"}


def precision_figure(records: list[RunRecord]) -> Figure:
    variants = list(dict.fromkeys(record.variant for record in records))
    places = [index + 0.6 * variants.index(record.variant) for index, record in enumerate(records)]
    figure = Figure((11, 1.3 + 0.22 * places[-1]), layout="constrained")
    accuracy, rate, memory, skipped = figure.subplots(1, 4, width_ratios=(3, 2.6, 2, 1.5))

    for place, record in zip(places, records, strict=True):
        colour = COLOURS[record.precision]
        accuracy.hlines(place, *wilson_interval(record.test.top1, record.test.images), color=colour)
        accuracy.plot(record.test.top1, place, "o", color=colour)
    accuracy.set_yticks(places, [f"{shortened(run.variant, 24)}  {precision_name(run)}" for run in records])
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
        bars = axes.barh(places, values, height=0.7, color=[COLOURS[record.precision] for record in records])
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
