"""The plan stage: validates params.yaml before anything is deleted, and writes what each run depends on.

DVC cannot look a dependency up by variant. Each run's plan holds its resolved recipe and the hashes of its
network's code and start weights, so a run retrains exactly when its plan changes.
"""

import sys
from pathlib import Path

from halftone.core.errors import HalftoneError
from halftone.core.files import write_json
from halftone.core.machine import require_extra
from halftone.core.params import PARAMS_FILE, Params, load_params, unknown_choice, validate
from halftone.core.runs import RunName
from halftone.ingest.settings import DataSettings, check_data_params
from halftone.recipes.recipe import Recipe
from halftone.recipes.resolve import RunPlan, resolve_run
from halftone.recipes.selection import Selection
from halftone.recipes.sources import CUSTOM_DIR, source_hashes, user_files
from halftone.review.settings import ReviewSettings
from halftone.runtime.settings import RuntimeSettings

PLANS_DIR = Path("data/plans")
TOP_LEVEL_KEYS = [*Selection.model_fields, "dataset", "limit", "data", "runtime", "review"]


def checked_plans(params: Params) -> dict[RunName, RunPlan]:
    """Validates all of params.yaml, and resolves each selected run."""
    for key in params:
        if key not in TOP_LEVEL_KEYS:
            raise HalftoneError(f"{PARAMS_FILE}: {unknown_choice('key', key, TOP_LEVEL_KEYS)}")
    selection = Selection.from_params(params)
    check_data_params(params)
    validate(ReviewSettings, params.get("review"), "review")
    _check_runtime(RuntimeSettings.from_params(params))
    for variant in selection.recipes.keys() - set(selection.variants):
        resolve_run(params, RunName(variant))
    plans = {run: resolve_run(params, run) for run in selection.runs()}
    validates = validate(DataSettings, params.get("data"), "data").val_fraction > 0
    for variant in selection.variants:
        _check_recipe(variant, plans[RunName(variant)].recipe, validates)
    return plans


def plan() -> None:
    params = load_params()
    for run, run_plan in checked_plans(params).items():
        content = {**run_plan.model_dump(mode="json"), "sources": source_hashes(run_plan.recipe, run.variant)}
        write_json(PLANS_DIR / f"{run}.json", content)
    # `download` depends on this, which puts it and all later stages after this one.
    write_json(PLANS_DIR / "data.source.checked.json", {"dataset": str(params["dataset"])})


def _check_runtime(runtime: RuntimeSettings) -> None:
    if runtime.launcher == "ray":
        require_extra("ray", "runtime.launcher=ray")
    elif runtime.device not in ("auto", "cpu"):
        from halftone.runtime.device import pick_device

        pick_device(runtime.device)


def _check_recipe(variant: str, recipe: Recipe, validates: bool) -> None:
    source_hashes(recipe, variant)
    if recipe.network.name == "pretrained":
        require_extra("timm", f"recipes.{variant}")
    recipe.stop.check_possible(variant, validates)
    for path in user_files(recipe):
        if CUSTOM_DIR.absolute() not in path.absolute().parents:
            print(
                f"warning: DVC does not watch {path}, so a change to it alone retrains nothing. "
                f"Move it into {CUSTOM_DIR}/, or run `dvc repro -f -s plan` after changing it.",
                file=sys.stderr,
            )
