"""Everything that can be refused before a stage runs, and so before DVC deletes its outputs."""

import shutil
import sys
from pathlib import Path

from ruamel.yaml import YAML, AliasToken, ScalarToken

from halftone.config.data import DataParams
from halftone.config.plan import PlannedRun
from halftone.config.recipe import ProbeRecipe
from halftone.config.resolve import both_presets
from halftone.config.review import ReviewSettings
from halftone.config.runtime import RuntimeSettings
from halftone.config.schema import TOP_LEVEL_KEYS
from halftone.config.selection import Selection
from halftone.config.training import NOT_FOR_PROBES
from halftone.core.errors import HalftoneError
from halftone.core.machine import require_extra
from halftone.core.params import PARAMS_FILE, Params, unknown_choice, validate
from halftone.core.runs import RunName
from halftone.data.sources.dvc_view import dvc_provides
from halftone.data.sources.location import bring_in_data, check_corrections, check_dataset, check_is_path
from halftone.data.sources.watching import linked_folders
from halftone.metrics import check_recipe
from halftone.project.plan.plans import LivePlan
from halftone.project.plan.sources import CUSTOM_DIR


def checked_runs(params: Params) -> dict[RunName, PlannedRun]:
    """Validates all of params.yaml, and resolves each selected run and teacher."""
    for key in params:
        if key not in TOP_LEVEL_KEYS:
            raise HalftoneError(f"{PARAMS_FILE}: {unknown_choice('key', key, TOP_LEVEL_KEYS)}")
    selection, data = Selection.from_params(params), DataParams.read(params)
    check_is_path(Path(data.dataset))
    bring_in_data(Path(data.dataset), data.data.corrections)
    if Path(data.dataset).exists() or not dvc_provides(Path(data.dataset)):
        check_dataset(Path(data.dataset))
    validate(ReviewSettings, params.get("review"), "review")
    _check_runtime(RuntimeSettings.from_params(params))
    for variant in selection.recipes:
        both_presets(selection.recipes, variant)
    if data.data.corrections:
        check_corrections(Path(data.data.corrections))
    for link in linked_folders(CUSTOM_DIR):
        raise HalftoneError(
            f"{link} is a link to a folder. DVC takes that for an empty one, and would never see a change "
            f"in it. Put the folder itself there, or link its files one by one, as `cp -rs` does"
        )
    plan = LivePlan(params)
    runs = {run: plan.run(run) for run in plan.trained_runs()}
    for variant in dict.fromkeys(run.variant for run in runs):
        recipe = runs[RunName(variant)].plan.recipe
        recipe.check_possible(variant, validates=data.data.val_fraction > 0)
        check_recipe(variant, recipe)
    plan.audit_run()
    probes = [name for name in selection.variants if isinstance(runs[RunName(name)].recipe, ProbeRecipe)]
    _check_probes(params, probes)
    return runs


def _check_probes(params: Params, probes: list[str]) -> None:
    training = [f"training.{key}" for key in NOT_FOR_PROBES if (params.get("training") or {}).get(key)]
    if probes and (keys := training + [key for key in ("epochs", "batch_size", "width") if params.get(key)]):
        problem = f"{', '.join(keys)}: {probes[0]} fits its head in one go, so this changes nothing in it"
        if training and probes == params["variants"]:
            raise HalftoneError(f"{problem}. Set it to null, or add finetune to variants")
        warn(problem)


def warn_of_shortcuts(text: bytes) -> None:
    for token in YAML(typ="safe", pure=True).scan(text):
        if isinstance(token, AliasToken) or (isinstance(token, ScalarToken) and "${" in token.value):
            warn(
                f"{PARAMS_FILE} has an alias or ${{…}} in line {token.start_mark.line + 1}. Through those, "
                "`dvc exp run -S` loses a value or changes two at once: spell the values out"
            )
            return


def warn(text: str) -> None:
    print(f"warning: {text}.", file=sys.stderr)


def _check_runtime(runtime: RuntimeSettings) -> None:
    if runtime.launcher == "ray":
        require_extra("ray", "runtime.launcher=ray")
    # Importing torch takes seconds, which a machine without NVIDIA's driver is spared.
    elif runtime.device != "cpu" and (runtime.device != "auto" or shutil.which("nvidia-smi")):
        from halftone.core.device.select import check_no_gpu_is_lost, pick_device

        check_no_gpu_is_lost(runtime.device)
        pick_device(runtime.device)
