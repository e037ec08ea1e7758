"""Everything that a worker needs to know to train one run."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from halftone.core.files import file_sha256, json_sha256, scratch_dir
from halftone.core.params import Params
from halftone.core.runs import RunName
from halftone.formats.packed import INFO_FILE, PREPARED_DIR, DatasetInfo, index_path
from halftone.recipes.recipe import Recipe
from halftone.recipes.resolve import RunPlan, quick_keys, resolve_run
from halftone.recipes.sources import (
    PACKAGE_DIR,
    custom_code,
    source_hashes,
    start_weights,
    with_files_inlined,
)
from halftone.runtime.settings import RuntimeSettings
from halftone.training.interrupts import dvc_process

# The code that decides the weights, beside the network's own file. dvc.yaml lists the same.
TRAINING_CODE = (
    *("core", "launching", "loading", "recipes", "runtime", "tasks", "training"),
    *("formats/model_card.py", "formats/packed.py", "formats/training_record.py", "formats/versioned.py"),
    *("networks/build.py", "networks/layers.py", "networks/pooling.py", "networks/whitening.py"),
)


class Job(BaseModel, frozen=True):
    name: str
    plan: RunPlan
    # The plan's, with no need of other files.
    recipe: Recipe
    quick_keys: list[str]
    runtime: RuntimeSettings
    data_dir: Path
    model_dir: Path
    # Checkpoints, snapshots and the log, until the run is over. Named by the run's fingerprint.
    work_dir: Path
    code_root: Path
    code_files: list[Path]
    start_weights: Path | None
    # The process whose death should stop the run.
    supervisor: int | None = None

    @property
    def variant(self) -> str:
        return RunName.parse(self.name).variant

    @classmethod
    def from_params(cls, params: Params, run: RunName) -> Self:
        plan = resolve_run(params, run)
        sources = source_hashes(plan.recipe, run.variant)
        return cls(
            name=str(run),
            plan=plan,
            recipe=with_files_inlined(plan.recipe, run.variant),
            quick_keys=quick_keys(params, run.variant),
            runtime=RuntimeSettings.from_params(params),
            data_dir=PREPARED_DIR.resolve(),
            model_dir=run.model_dir.resolve(),
            work_dir=scratch_dir() / "runs" / f"{run}-{_fingerprint(plan, sources)[:16]}",
            code_root=Path.cwd(),
            code_files=custom_code(plan.recipe),
            start_weights=start_weights(plan.recipe),
            supervisor=dvc_process(),
        )


def _fingerprint(plan: RunPlan, sources: dict[str, str]) -> str:
    code = [
        file
        for entry in TRAINING_CODE
        for file in (
            [PACKAGE_DIR / entry] if entry.endswith(".py") else sorted((PACKAGE_DIR / entry).rglob("*.py"))
        )
    ]
    identity: dict[str, Any] = {
        "plan": plan.model_dump(mode="json"),
        "data": DatasetInfo.load(PREPARED_DIR / INFO_FILE).content(),
        "storage": file_sha256(index_path(PREPARED_DIR, "train")),
        "code": [file_sha256(file) for file in code],
        "sources": sources,
    }
    return json_sha256(identity)
