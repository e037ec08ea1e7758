"""Which figures a set of results gets, and their file names."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from halftone.report.choice import students
from halftone.report.figures.calibration import calibration_figure, coverage_figure
from halftone.report.figures.confusion import confusion_figure
from halftone.report.figures.costs import (
    accuracy_latency_figure,
    accuracy_speed_figure,
    precision_figure,
    profile_figure,
)
from halftone.report.figures.curves import curves_figure, learning_curve_figure, loss_scale_figure
from halftone.report.figures.numerics import numerics_figure
from halftone.report.figures.predictions import predictions_figure
from halftone.report.figures.style import house_style, to_png
from halftone.report.results import Results


def draw_all(results: Results) -> dict[str, bytes]:
    """PNG files by name."""
    with house_style():
        return {name: to_png(figure) for name, figure in figures(results)}


def figures(results: Results) -> Iterator[tuple[str, Figure]]:
    probes = [record for record in results.main_runs if record.is_probe]
    only_probes = len(probes) == len(results.main_runs)
    yield "curves", curves_figure(results.main_runs, of_probes=only_probes)
    if probes and not only_probes:
        yield "regularisation", curves_figure(results.main_runs, of_probes=True)
    yield "accuracy-speed", accuracy_speed_figure(list(results.variants.values()), results.test_split.groups)
    for student in students(results):
        yield f"accuracy-latency-{student.main.variant}", accuracy_latency_figure(results, student)
    if probe := results.cross_validated:
        yield "learning-curve", learning_curve_figure(*probe)
    yield "calibration", calibration_figure(results.main_runs)
    if any(record.test.coverage for record in results.main_runs):
        yield "coverage", coverage_figure(results.main_runs)
    yield "predictions", predictions_figure(results.ranked[0].main, results.test_split)
    for record in results.main_runs if not results.task.multi_label else ():
        yield f"confusion-{record.variant}", confusion_figure(record)
    for variant, numerics in results.numerics.items():
        if any(half.layers for half in numerics.formats.values()):
            yield f"numerics-{variant}", numerics_figure(variant, numerics)
    runs = results.main_runs + results.precision_runs
    if scaled := [record for record in runs if record.precision == "fp16" and not record.is_probe]:
        yield "loss-scale", loss_scale_figure(scaled, list(results.variants))
    if results.precision_runs:
        yield "precision", precision_figure(results.precision_runs, results.test_split.groups)
    if results.profile:
        yield "profile", profile_figure(results.profile)
