"""The plan stage: validates params.yaml, and writes what each later stage depends on.

DVC can neither follow imports nor look a dependency up by variant. A stage reruns when its part of the plan
changes, and takes its settings from there.
"""

from pathlib import Path

from halftone.config.data import DataParams
from halftone.core.errors import HalftoneError
from halftone.core.outputs import OUTPUTS, declared_outputs
from halftone.core.params import PARAMS_FILE, load_params
from halftone.data.prepare.pins import pin_splits
from halftone.data.sources.watching import set_watching
from halftone.project.plan.checks import checked_runs, warn, warn_of_shortcuts
from halftone.project.plan.plans import LivePlan
from halftone.project.plan.provenance import record_sources
from halftone.project.plan.release import pinned_to_another_release
from halftone.project.plan.watch import named_files


def main() -> None:
    params = load_params()
    warn_of_shortcuts(PARAMS_FILE.read_bytes())
    if pinned_to_another_release():
        problem = "this project was set up by another Halftone than the installed one; run `halftone upgrade`"
        # With another release's stages, DVC would miss some of what results depend on.
        if not declared_outputs().issuperset(OUTPUTS):
            raise HalftoneError(problem)
        warn(problem)
    runs = checked_runs(params)
    LivePlan(params).store()
    set_watching(Path(DataParams.read(params).dataset), named_files(params))
    record_sources(runs.values())
    pin_splits(params)  # for a clone of an earlier release that was pulled, and never upgraded
    # DVC reads the file again when this stage ends, and keys the plan on what it finds.
    if load_params() != params:
        raise HalftoneError(f"{PARAMS_FILE} changed while it was being read; run the same command again")
