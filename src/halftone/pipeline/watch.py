"""The watch stage: tells `download` when an input that DVC cannot see has changed."""

from pathlib import Path

from halftone.config.plan import Plan
from halftone.ingest.pulled import check_pulled
from halftone.ingest.watching import local_data, record_state


def main(plan: Plan) -> None:
    settings = plan.settings("download")
    dataset = Path(str(settings["dataset"]))
    if data := local_data(dataset):
        check_pulled(data)
    record_state(dataset, settings["corrections"])
