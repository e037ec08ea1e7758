"""The plot stage: the metrics file, curves, figures and both reports of the selected runs."""

from halftone.config.review import ReviewSettings
from halftone.config.selection import Runs
from halftone.core.params import Params
from halftone.report.outputs import write_outputs
from halftone.report.publish import clear_live_curves, publish_scores
from halftone.report.results import Results


def main(settings: Params) -> None:
    selection = Runs.from_params(settings)
    publish_scores(selection.runs())
    write_outputs(Results.load(selection, ReviewSettings(**settings.get("review", {}))))
    clear_live_curves()
    print("Wrote metrics/summary.json, metrics/report.md and metrics/report.html")
