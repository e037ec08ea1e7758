"""What a stage is told. It never reads params.yaml, which may have changed since DVC keyed the stage."""

from typing import Any, Protocol

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer

from halftone.config.recipe import AnyRecipe
from halftone.config.selection import PrecisionSetting
from halftone.core.inputs import Inputs
from halftone.core.params import Params
from halftone.core.runs import RunName


class RunPlan(BaseModel, frozen=True):
    """All that params.yaml says about a run's weights."""

    recipe: AnyRecipe
    precision: PrecisionSetting
    seed: int
    image_size: int | None
    # How the run falls short of its recipe, in words.
    reduced: list[str]
    # A student's weights follow from its teacher's settings too.
    teacher: "RunPlan | None" = None

    @model_serializer(mode="wrap")
    def _teacher_only_if_any(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key != "teacher" or value}


class PlannedRun(BaseModel, frozen=True):
    """`data/plans/<run>.json`. The run retrains when this changes."""

    plan: RunPlan
    # The plan's, with what comes from other files and from pretrained weights spelled out.
    recipe: AnyRecipe
    # The user's files that the recipe names.
    inputs: Inputs
    # Digests of the network's code and of the inputs.
    sources: dict[str, str]


class Plan(Protocol):
    def settings(self, stage: str) -> Params:
        """The part of params.yaml that `stage` is keyed on, and under `code` the digest of its code."""

    def unkeyed(self) -> Params:
        """What changes no result, and so reruns nothing: all of `runtime`, and notes for the log."""

    def run(self, name: RunName) -> PlannedRun: ...
