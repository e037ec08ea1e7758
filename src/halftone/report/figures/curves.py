"""Training over time: loss, accuracy, learning rate and loss scale."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from halftone.documents.wording import counted
from halftone.formats.run_record import RunRecord
from halftone.report.figures.style import percent_tick, series, shortened

PANELS = {
    "train_loss": "Training loss",
    "val_loss": "Validation loss",
    "train_top1": "Training top-1",
    "val_top1": "Validation top-1",
    "lr": "Learning rate, share of its highest",
}


def curves_figure(records: list[RunRecord]) -> Figure:
    validated = any(
        row.metric("val", "top1") is not None for record in records for row in record.training.history
    )
    layout = [["train_loss", "train_top1", "lr"], ["val_loss", "val_top1", "legend"]]
    if not validated:
        layout = [["train_loss", "train_top1"], ["lr", "legend"]]
    figure = Figure((11, 5.6))
    figure.subplots_adjust(left=0.05, right=0.99, top=0.94, bottom=0.09, wspace=0.22, hspace=0.45)
    panels = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    legend = panels.pop("legend")
    for column, axes in panels.items():
        _draw_panel(axes, str(column), records)
    legend.set_axis_off()
    legend.legend(
        [Line2D([], [], **series(index)) for index in range(len(records))],
        [shortened(record.variant, 24) for record in records],
        loc="center left",
        ncols=1 + len(records) // 11,
    )
    return figure


def _draw_panel(axes: Axes, column: str, records: list[RunRecord]) -> None:
    for index, record in enumerate(records):
        measured = [row for row in record.training.history if getattr(row, column) is not None]
        values = [getattr(row, column) for row in measured]
        if column == "lr" and any(values):
            # The recipes' rates lie orders of magnitude apart; their shapes are what can be compared.
            peak = max(values)
            values = [value / peak for value in values]
        axes.plot([row.epoch for row in measured], values, markevery=1 + len(values) // 12, **series(index))
    axes.set(title=PANELS[column], xlabel="Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.grid()
    if column.endswith("loss"):
        # One wild early epoch would flatten all the others.
        losses = np.concatenate([np.asarray(line.get_ydata(), float) for line in axes.lines])
        if len(losses) and losses.max() > 10 * (median := float(np.median(losses))) > 0:
            axes.set_ylim(0, 5 * median)
    else:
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
