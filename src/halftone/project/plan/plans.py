"""The plan, as params.yaml gives it now."""

from functools import cached_property

from halftone.config.audit import AuditSettings
from halftone.config.data import DataParams
from halftone.config.plan import PlannedRun
from halftone.config.resolve import quick_keys, resolve_run, teachers_of
from halftone.config.runtime import TRAINING_KEYS, RuntimeSettings
from halftone.config.selection import Runs, Selection
from halftone.core.errors import HalftoneError
from halftone.core.files import write_json
from halftone.core.params import Params, unknown_choice, validate
from halftone.core.runs import RunName
from halftone.project.plan.sources import with_sources
from halftone.project.plan.stages import PLANS_DIR, STAGES, stage_digest


class LivePlan:
    def __init__(self, params: Params) -> None:
        self.params, self._planned = params, dict[RunName, PlannedRun]()

    @cached_property
    def data(self) -> DataParams:
        return DataParams.read(self.params)

    @cached_property
    def runs(self) -> Runs:
        return Runs.from_params(self.params)

    @cached_property
    def runtime(self) -> RuntimeSettings:
        return RuntimeSettings.from_params(self.params)

    @property
    def training_runtime(self) -> Params:
        return self.runtime.model_dump(include=TRAINING_KEYS)

    def settings(self, stage: str) -> Params:
        return {"code": stage_digest(stage), **STAGES[stage].settings(self)}

    def unkeyed(self) -> Params:
        variants = Selection.from_params(self.params).recipe_names
        return {
            "runtime": self.runtime.model_dump(mode="json"),
            "quick_keys": {variant: quick_keys(self.params, variant) for variant in variants},
        }

    def run(self, name: RunName) -> PlannedRun:
        if name not in self._planned:
            self._planned[name] = with_sources(resolve_run(self.params, name), name.variant)
        return self._planned[name]

    @cached_property
    def teachers(self) -> list[RunName]:
        """Each comes after its own teacher. A student's extra seeds and precisions share one teacher."""
        students = [name for name in self.runs.variants if self.run(RunName(name)).recipe.teacher is not None]
        names = (teacher for student in students for teacher in teachers_of(self.params, student))
        return [RunName(name) for name in dict.fromkeys(names)]

    def trained_runs(self) -> list[RunName]:
        """The runs that params.yaml selects, and the teachers that they need."""
        return list(dict.fromkeys([*self.runs.runs(), *self.teachers]))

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
        for run in self.trained_runs():
            write_json(PLANS_DIR / f"{run}.json", self.run(run).model_dump(mode="json"))
        for stage in STAGES:
            write_json(PLANS_DIR / f"stages/{stage}.json", self.settings(stage))
        write_json(PLANS_DIR / "stages/unkeyed.json", self.unkeyed())
