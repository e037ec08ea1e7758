"""Starts a stage for its script in stages/."""

import importlib
import os
import sys
from pathlib import Path

from halftone.config.plan import Plan
from halftone.core.errors import HalftoneError, run_main
from halftone.core.files import keep_compiled_code
from halftone.core.outputs import complete_outputs
from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.project.plan.plans import STAGES, LivePlan, StoredPlan

PLANNING_STAGES = {"plan": "halftone.project.plan.main", "watch": "halftone.project.plan.watch"}


def run_stage(stage: str) -> None:
    run_main(lambda: _run(stage, sys.argv[1:]))


def _run(stage: str, arguments: list[str]) -> None:
    takes_a_run = stage in ("train", "evaluate")
    if len(arguments) != takes_a_run:
        raise HalftoneError(f"usage: python {sys.argv[0]}{' RUN' * takes_a_run}")
    keep_compiled_code()
    if stage in PLANNING_STAGES:
        importlib.import_module(PLANNING_STAGES[stage]).main()
        return
    main = importlib.import_module(STAGES[stage]).main
    # Run by hand, a stage has no key to honour.
    plan: Plan = StoredPlan() if "DVC_STAGE" in os.environ else LivePlan(load_params())
    if stage in ("download", "preprocess"):  # either of which may be the first to run
        from halftone.data.sources.temporary_runs import bring_in_data

        settings = plan.settings("download")
        bring_in_data(Path(str(settings["dataset"])), settings["corrections"])
    runs = [RunName.parse(argument) for argument in arguments]
    main(plan, *runs)
    for run in runs:
        complete_outputs(stage, run)
