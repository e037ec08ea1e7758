"""Whether a model that says 80 % is right 80 % of the time."""

from matplotlib.figure import Figure

from halftone.formats.run_record import RunRecord
from halftone.report.figures.style import SOFT, percent_tick, series, shortened

# A bin with fewer images shows chance, not calibration.
FEWEST_IMAGES = 10


def calibration_figure(records: list[RunRecord]) -> Figure:
    figure = Figure((5.6, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=SOFT, linewidth=0.8, linestyle="--")
    axes.text(0.02, 0.97, "too modest", color=SOFT, va="top")
    axes.text(0.98, 0.03, "too sure", color=SOFT, ha="right")
    lines = []
    for index, record in enumerate(records):
        bins = record.test.calibration
        fewest = min(FEWEST_IMAGES, max(1, record.test.images // 20))
        points = zip(bins.images, bins.confidence, bins.accuracy, strict=True)
        kept = [(confidence, accuracy) for images, confidence, accuracy in points if images >= fewest]
        lines += axes.plot(*zip(*kept, strict=True), linewidth=1.2, clip_on=False, **series(index))
    axes.set(
        title="Calibration", xlabel="Confidence", ylabel="Share that was right", xlim=(0, 1), ylim=(0, 1)
    )
    axes.xaxis.set_major_formatter(percent_tick)
    axes.yaxis.set_major_formatter(percent_tick)
    axes.grid()
    figure.legend(
        lines, [shortened(record.variant, 18) for record in records], loc="outside lower center", ncols=3
    )
    return figure
