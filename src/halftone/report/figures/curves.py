"""Scores against epochs, regularisation and the number of labels, and the loss scale against steps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator, StrMethodFormatter

from halftone.core.markup.numbers import counted
from halftone.evaluate.run_record import CrossValidation, RunRecord
from halftone.metrics import headline, metrics_of
from halftone.report.figures.style import COLOURS, percent_tick, series, shortened, sized_figure

SPLIT_NAMES = {"train": "Training", "val": "Validation"}


def curves_figure(records: list[RunRecord], of_probes: bool = False) -> Figure:
    """By epoch, or for probes by the head's decay. Training and validation share their scales."""
    shown = {index: run for index, run in enumerate(records) if bool(run.training.head_decays) == of_probes}
    task, validated = records[0].task, any(run.training.history[-1].validated for run in shown.values())
    lead, labels = headline(task), {"loss": "loss", **metrics_of(task)}
    # Training steps add up top-1, but cannot add up mAP.
    trained = lead if of_probes else "top1"
    layout = [["train_loss", f"train_{trained}"], *[["val_loss", f"val_{lead}"]] * validated]
    if of_probes:
        layout = [[*(row[column] for column in (0, 1) for row in layout), "legend"]]
    else:
        layout = [[*layout[0], "lr"], [*(layout[1] if validated else ".."), "legend"]]
    figure = sized_figure(11, 2.7 * len(layout))
    panels: dict[Any, Axes] = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    legend = panels.pop("legend")
    for name in ("loss", lead):
        if {f"train_{name}", f"val_{name}"} <= panels.keys():
            panels[f"val_{name}"].sharey(panels[f"train_{name}"])
    for column, axes in panels.items():
        split, _, name = column.partition("_")
        axes.set_title(
            f"{SPLIT_NAMES[split]} {labels[name]}" if name else "Learning rate, share of its highest"
        )
        _draw_panel(axes, column, shown, of_probes)
    # One wild early epoch would flatten all the others.
    lines = [line for column, axes in panels.items() if column.endswith("loss") for line in axes.lines]
    losses = np.concatenate([np.asarray(line.get_ydata(), float) for line in lines])
    if len(losses) and losses.max() > 10 * (median := float(np.median(losses))) > 0 and not of_probes:
        panels["train_loss"].set_ylim(0, 5 * median)
    legend.set_axis_off()
    legend.legend(
        [Line2D([], [], **series(index)) for index in shown],
        [shortened(record.variant, 24) for record in shown.values()],
        loc="center left",
        ncols=1 + len(shown) // 11,
    )
    return figure


def _draw_panel(axes: Axes, column: str, records: dict[int, RunRecord], of_probes: bool) -> None:
    for index, record in records.items():
        run = record.training
        places = run.head_decays or [row.epoch for row in run.history]
        points = dict(zip(places, (getattr(row, column, None) for row in run.history), strict=True))
        if run.start and column.startswith("val_"):
            points = {0: run.start.get(column.removeprefix("val_")), **points}
        measured = {place: value for place, value in points.items() if value is not None}
        # The recipes' learning rates lie orders of magnitude apart; their shapes are what can be compared.
        peak = max(measured.values()) if column == "lr" and any(measured.values()) else 1
        values = [value / peak for value in measured.values()]
        axes.plot(list(measured), values, markevery=1 + len(values) // 12, **series(index))
    if of_probes:
        axes.set(xlabel="Head's decay", xscale="log")
        axes.xaxis.set_inverted(True)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.set(xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.grid()
    if not column.endswith("loss"):
        axes.yaxis.set_major_formatter(percent_tick)


def loss_scale_figure(records: list[RunRecord], variants: list[str]) -> Figure:
    figure = Figure((11, max(3, 0.6 + 0.22 * len(records))), layout="constrained")
    axes = figure.subplots()
    labels = []
    for record in records:
        changes = record.training.loss_scales or [
            (row.step, row.loss_scale) for row in record.training.history
        ]
        steps, scales = zip(*changes, (record.training.steps, changes[-1][1]), strict=True)
        axes.step(steps, scales, where="post", **series(variants.index(record.variant)))
        labels.append(
            f"{shortened(record.run, 28)}: {counted(record.training.skipped_steps, 'step')} skipped"
        )
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter(
        FuncFormatter(lambda scale, _: f"{scale:,.0f}" if scale >= 1 else f"{scale:g}")
    )
    axes.yaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10], integer=True))
    axes.set(title="fp16 loss scale", xlabel="Step")
    axes.grid()
    figure.legend(axes.lines, labels, loc="outside right center")
    return figure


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
        ylabel=f"{record.headline_label}, with its 95 % interval",
        xscale="log",
    )
    axes.set_xticks(sizes, [f"{size:,.0f}" for size in sizes])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(percent_tick)
    axes.grid()
    axes.legend(loc="lower right")
    return figure
