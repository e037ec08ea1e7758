"""Starts a stage for its script in stages/. It imports little, so that an idle stage is quick."""

import importlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from halftone.core.errors import HalftoneError, run_main
from halftone.core.files import keep_compiled_code
from halftone.core.runs import RunName
from halftone.project.plan.stages import StoredPlan, call_stage

if TYPE_CHECKING:
    from halftone.config.plan import Plan

# These come before the plan, and read params.yaml themselves.
PLANNING_STAGES = {"plan": "halftone.project.plan.main", "watch": "halftone.project.plan.watch"}


def run_stage(stage: str) -> None:
    run_main(lambda: _run(stage, sys.argv[1:]))


def _run(stage: str, arguments: list[str]) -> None:
    takes_a_run = stage in ("train", "evaluate")
    if len(arguments) != takes_a_run:
        raise HalftoneError(f"usage: python {sys.argv[0]}{' RUN' if takes_a_run else ''}")
    keep_compiled_code()
    if stage in PLANNING_STAGES:
        importlib.import_module(PLANNING_STAGES[stage]).main()
        return
    plan = _plan()
    if stage in ("download", "preprocess"):  # either may be the first to run in an experiment's copy
        from halftone.data.sources.location import bring_in_data

        settings = plan.settings("download")
        bring_in_data(Path(settings["dataset"]), settings["corrections"])
    if takes_a_run:
        from halftone.core.outputs import complete_outputs

        call_stage(stage, plan, run := RunName.parse(arguments[0]))
        complete_outputs(stage, run)
    else:
        call_stage(stage, plan)


def _plan() -> "Plan":
    """Under DVC, the plan that the stage was keyed on. Run by hand, a stage follows params.yaml."""
    if "DVC_STAGE" in os.environ:
        return StoredPlan()
    from halftone.core.params import load_params
    from halftone.project.plan.plans import LivePlan

    return LivePlan(load_params())
