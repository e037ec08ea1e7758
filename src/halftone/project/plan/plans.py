"""The plan, as params.yaml gives it now and as the `plan` stage stored it."""

import json
from pathlib import Path

from halftone.config.audit import AuditSettings
from halftone.config.data import DataParams
from halftone.config.plan import PlannedRun
from halftone.config.resolve import quick_keys, resolve_run
from halftone.config.runtime import TRAINING_KEYS, RuntimeSettings
from halftone.config.selection import Runs, Selection
from halftone.core.errors import HalftoneError
from halftone.core.files import json_sha256, write_json
from halftone.core.params import Params, unknown_choice, validate
from halftone.core.runs import RunName
from halftone.project.plan.code_digest import file_digest, module_digest
from halftone.project.plan.sources import source_digests, with_sources

PLANS_DIR = Path("data/plans")
# The module that holds each planned stage's `main`.
STAGES = {
    "download": "halftone.data.download",
    "preprocess": "halftone.data.preprocess",
    "features": "halftone.features.main",
    "audit": "halftone.audit.main",
    "train": "halftone.train.main",
    "evaluate": "halftone.evaluate.main",
    "profile": "halftone.train.profile_main",
    "plot": "halftone.report.main",
}


def stage_digest(stage: str) -> str:
    # A script called profile.py would hide Python's own module of that name.
    names = "_bootstrap", "profile_steps" if stage == "profile" else stage
    scripts = [file_digest(path) for name in names if (path := Path(f"stages/{name}.py")).is_file()]
    return json_sha256([module_digest(STAGES[stage]), *scripts])


class LivePlan:
    def __init__(self, params: Params) -> None:
        self.params = params

    def settings(self, stage: str) -> Params:
        return {"code": stage_digest(stage), **self._keys_of(stage)}

    def unkeyed(self) -> Params:
        variants = Selection.from_params(self.params).recipe_names
        return {
            "runtime": RuntimeSettings.from_params(self.params).model_dump(mode="json"),
            "quick_keys": {variant: quick_keys(self.params, variant) for variant in variants},
        }

    def run(self, name: RunName) -> PlannedRun:
        return with_sources(resolve_run(self.params, name), name.variant)

    def audit_run(self) -> PlannedRun | None:
        """The run whose features the audit reads, whether or not it is among the variants."""
        audit = validate(AuditSettings, self.params.get("audit"), "audit")
        if not audit.enabled:
            return None
        if audit.recipe not in (names := Selection.from_params(self.params).recipe_names):
            raise HalftoneError(f"audit.recipe: {unknown_choice('recipe', audit.recipe, names)}")
        run = self.run(RunName(audit.recipe))
        if not run.recipe.fits_head:
            raise HalftoneError(f"audit.recipe: {audit.recipe} is no pretrained network with a fitted head")
        return run

    def store(self) -> None:
        for run in Runs.from_params(self.params).runs():
            write_json(PLANS_DIR / f"{run}.json", self.run(run).model_dump(mode="json"))
        for stage in STAGES:
            write_json(PLANS_DIR / f"stages/{stage}.json", self.settings(stage))
        write_json(PLANS_DIR / "stages/unkeyed.json", self.unkeyed())

    def _keys_of(self, stage: str) -> Params:
        if stage in ("download", "preprocess"):
            chosen = DataParams.read(self.params)
            if stage == "download":
                return {"dataset": chosen.dataset, "corrections": chosen.data.corrections}
            return {key: self.params.get(key) for key in DataParams.model_fields}
        runs, runtime = Runs.from_params(self.params), RuntimeSettings.from_params(self.params)
        own_runtime = runtime.model_dump(include={"device", "launcher", "deterministic"})
        if stage == "features":
            planned = {str(run): self.run(run) for run in runs.runs()}
            users = {name: run if run.recipe.fits_head else None for name, run in planned.items()}
            dumped = {name: run and run.model_dump(mode="json") for name, run in users.items()}
            audit = self.audit_run()
            return {"runtime": own_runtime, "runs": dumped, "audit": audit and audit.model_dump(mode="json")}
        if stage == "audit":
            audit = self.audit_run()
            return {"backbone": audit and audit.recipe.model_dump()["network"]["model"]}
        if stage == "plot":
            return runs.model_dump()
        if stage == "train":
            return {"runtime": runtime.model_dump(include=TRAINING_KEYS)}
        if stage == "evaluate":
            return {"runtime": own_runtime}
        profiled = runs.variants if runtime.profile else []
        return {
            "runtime": runtime.model_dump(include={"profile_operators", "device", "compile"}),
            "variants": {
                name: json_sha256(self.run(RunName(name)).model_dump(mode="json")) for name in profiled
            },
        }


class StoredPlan:
    """Refuses code that is not the plan's, since DVC would cache the result under the old code's key."""

    def settings(self, stage: str) -> Params:
        settings = _load(f"stages/{stage}")
        _expect(settings["code"] == stage_digest(stage), f"the code of {stage}")
        return settings

    def unkeyed(self) -> Params:
        return _load("stages/unkeyed")

    def run(self, name: RunName) -> PlannedRun:
        planned = PlannedRun.model_validate(_load(str(name)))
        _expect(planned.sources == source_digests(planned.plan.recipe), f"a file of {name}'s network")
        return planned


def _load(name: str) -> Params:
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
