"""Each planned stage: where its `main` is, and the settings that it reruns for.

A new stage needs an entry here, a script in stages/, and its lines in dvc.yaml and core/outputs.py.
Every stage imports this file, so it imports nothing heavy.
"""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from halftone.core.errors import HalftoneError
from halftone.core.files import json_sha256
from halftone.core.runs import RunName
from halftone.project.plan.code_digest import cache_digest, file_digest, module_digest

if TYPE_CHECKING:
    from halftone.config.plan import Plan, PlannedRun
    from halftone.project.plan.plans import LivePlan

PLANS_DIR = Path("data/plans")


class Stage(NamedTuple):
    module: str
    settings: Callable[[LivePlan], dict[str, Any]]
    # Its `main` gets the whole plan, to look up runs or the runtime in. Otherwise it gets only its settings.
    needs_plan: bool = False


def _preprocess(plan: LivePlan) -> dict[str, Any]:
    decoder = cache_digest("halftone.data.prepare.conversion", "halftone.data.copies.sketches")
    return {key: plan.params.get(key) for key in type(plan.data).model_fields} | {"decoder": decoder}


def _features(plan: LivePlan) -> dict[str, Any]:
    from halftone.features.views import request_of

    augmenter, precision = "halftone.features.augmented", "halftone.core.device.precision"
    return _device(plan) | {
        "runs": {str(run): request_of(plan.run(run)) for run in plan.trained_runs()},
        "audit": request_of(plan.audit_run()),
        "extractor": cache_digest("halftone.features.extract", precision, without=[augmenter]),
        "augmenter": cache_digest(augmenter),
    }


def _audit(plan: LivePlan) -> dict[str, Any]:
    run = plan.audit_run()
    return {"backbone": run and run.recipe.network.model_dump()["model"]}


def _teach(plan: LivePlan) -> dict[str, Any]:
    return {
        "runs": {str(run): plan.run(run).recipe.teacher for run in plan.runs.runs()},
        "teachers": [[str(run), json_sha256(plan.run(run).model_dump(mode="json"))] for run in plan.teachers],
        "runtime": plan.training_runtime,
    }


def _device(plan: LivePlan) -> dict[str, Any]:
    return {"runtime": plan.runtime.model_dump(include={"device", "launcher", "deterministic"})}


def _profile(plan: LivePlan) -> dict[str, Any]:
    profiled = plan.runs.variants if plan.runtime.profile else []
    return {
        "runtime": plan.runtime.model_dump(include={"profile_operators", "device", "compile"}),
        "variants": {name: json_sha256(plan.run(RunName(name)).model_dump(mode="json")) for name in profiled},
    }


def _plot(plan: LivePlan) -> dict[str, Any]:
    # Only a student's verdict against its teacher uses the review's margin.
    judges = any(plan.run(RunName(name)).recipe.teacher for name in plan.runs.variants)
    return plan.runs.model_dump() | ({"review": plan.params.get("review") or {}} if judges else {})


STAGES = {
    "download": Stage(
        "halftone.data.download",
        lambda plan: {"dataset": plan.data.dataset, "corrections": plan.data.data.corrections},
    ),
    "preprocess": Stage("halftone.data.preprocess", _preprocess),
    "features": Stage("halftone.features.main", _features, needs_plan=True),
    "audit": Stage("halftone.audit.main", _audit),
    "teach": Stage("halftone.train.teach", _teach, needs_plan=True),
    "train": Stage("halftone.train.main", lambda plan: {"runtime": plan.training_runtime}, needs_plan=True),
    "evaluate": Stage("halftone.evaluate.main", _device, needs_plan=True),
    "profile": Stage("halftone.train.profile_main", _profile, needs_plan=True),
    "plot": Stage("halftone.report.main", _plot),
}


def call_stage(name: str, plan: Plan, *runs: RunName) -> None:
    stage = STAGES[name]
    importlib.import_module(stage.module).main(plan if stage.needs_plan else plan.settings(name), *runs)


def stage_digest(stage: str) -> str:
    # A script called profile.py would hide Python's own module of that name.
    names = "_bootstrap", "profile_steps" if stage == "profile" else stage
    scripts = [file_digest(path) for name in names if (path := Path(f"stages/{name}.py")).is_file()]
    return json_sha256([module_digest(STAGES[stage].module), *scripts])


class StoredPlan:
    """What `plan` wrote. Code that changed since is refused: DVC would cache its result under the old key."""

    def settings(self, stage: str) -> dict[str, Any]:
        settings = _load(f"stages/{stage}")
        _expect(settings["code"] == stage_digest(stage), f"the code of {stage}")
        return settings

    def unkeyed(self) -> dict[str, Any]:
        return _load("stages/unkeyed")

    def run(self, name: RunName) -> PlannedRun:
        from halftone.config.plan import PlannedRun
        from halftone.project.plan.sources import source_digests

        planned = PlannedRun.model_validate(_load(str(name)))
        _expect(planned.sources == source_digests(planned.plan.recipe), f"a file of {name}'s network")
        return planned


def _load(name: str) -> dict[str, Any]:
    path = PLANS_DIR / f"{name}.json"
    if not path.is_file():
        raise HalftoneError(f"{path} not found: `dvc repro plan` makes it")
    return json.loads(path.read_bytes())


def _expect(unchanged: bool, what: str) -> None:
    if not unchanged:
        raise HalftoneError(
            f"{what} has changed since `plan` ran, so nothing was done. Run the same command again. After "
            "installing another Halftone, first run `halftone upgrade`"
        )
