"""The plan stage: validates params.yaml, and writes what each later stage depends on.

DVC can neither follow imports nor look a dependency up by variant. A stage reruns when its part of the plan
changes, and takes its settings from there.
"""

from halftone.core.errors import HalftoneError
from halftone.core.params import PARAMS_FILE, load_params
from halftone.ingest.pinning import pin_splits
from halftone.planning.checks import checked_runs, warn, warn_of_shortcuts
from halftone.planning.plans import LivePlan
from halftone.planning.provenance import record_sources
from halftone.planning.release import pinned_to_another_release


def main() -> None:
    params = load_params()
    warn_of_shortcuts(PARAMS_FILE.read_bytes())
    if pinned_to_another_release():
        warn("this project was set up by another Halftone than the installed one; run `halftone upgrade`")
    runs = checked_runs(params)
    LivePlan(params).store()
    record_sources(runs.values())
    pin_splits()  # for a clone of an earlier release that was pulled, and never upgraded
    # DVC reads the file again when this stage ends, and keys the plan on what it finds.
    if load_params() != params:
        raise HalftoneError(f"{PARAMS_FILE} changed while it was being read; run the same command again")
