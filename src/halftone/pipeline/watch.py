"""The watch stage: tells `download` when an input that DVC cannot see has changed."""

from pathlib import Path

from halftone.config.plan import Plan
from halftone.ingest.watching import record_state, unseen_inputs


def main(plan: Plan) -> None:
    settings = plan.settings("download")
    record_state(unseen_inputs(Path(str(settings["dataset"])), settings["corrections"]))
