"""Where a training step's time goes."""

import numpy as np
from matplotlib.figure import Figure

from halftone.report.figures.style import COLOURS, percent_tick, shortened
from halftone.report.run_sections import profile_ranges

# These hold the parts of a step, or lie outside it: stacking them would count time twice.
NOT_PARTS_OF_A_STEP = {"run", "epoch", "step", "validation"}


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
