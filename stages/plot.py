"""Summarise the selected runs: the metrics file, curves, figures and both reports."""

import _bootstrap  # noqa: F401

from halftone.core.errors import run_main
from halftone.core.params import load_params
from halftone.plotting.outputs import write_outputs
from halftone.plotting.publish import publish_scores
from halftone.plotting.results import Results
from halftone.recipes.selection import Selection


def main() -> None:
    selection = Selection.from_params(load_params())
    publish_scores(selection.runs())
    write_outputs(Results.load(selection))
    print("Wrote metrics/summary.json, metrics/report.md and metrics/report.html")


if __name__ == "__main__":
    run_main(main)
