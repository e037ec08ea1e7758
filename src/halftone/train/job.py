"""Everything that a worker needs to know to train one run."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from halftone.config.plan import Plan, RunPlan
from halftone.config.recipe import AnyRecipe
from halftone.config.runtime import RuntimeSettings
from halftone.core.files import file_sha256, json_sha256, scratch_dir
from halftone.core.inputs import Inputs
from halftone.core.runs import RunName
from halftone.data.packed import INFO_FILE, PREPARED_DIR, DatasetInfo, index_path
from halftone.train.interrupts import dvc_process


class Job(BaseModel, frozen=True):
    name: str
    plan: RunPlan
    # The plan's recipe, with what came from other files spelled out.
    recipe: AnyRecipe
    # The keys that the quick preset overrode, for the log.
    quick_keys: list[str]
    runtime: RuntimeSettings
    data_dir: Path
    model_dir: Path
    # Checkpoints, snapshots and the log, until the run is over. Named by the run's fingerprint.
    work_dir: Path
    code_root: Path
    # A custom network's code as the run began, which is what the model must keep.
    code_files: dict[Path, bytes]
    inputs: Inputs
    # Where DVC looks for the curves of running stages.
    live_dir: Path | None = None
    # The process whose death should stop the run.
    supervisor: int | None = None
    # What `precision: auto` became, once the run's device is known.
    settled_precision: str | None = None

    @property
    def precision(self) -> str:
        return self.settled_precision or self.plan.precision

    @property
    def variant(self) -> str:
        return RunName.parse(self.name).variant

    def with_input(self, role: str, *files: Path) -> Self:
        """For files that are made as the run starts."""
        return self.model_copy(update={"inputs": self.inputs.replacing(role, files)})

    @classmethod
    def from_plan(cls, plan: Plan, run: RunName) -> Self:
        planned, unkeyed = plan.run(run), plan.unkeyed()
        data = DatasetInfo.load(PREPARED_DIR / INFO_FILE)
        data.require_labels()
        identity = {
            "run": planned.model_dump(mode="json"),
            "code": plan.settings("train")["code"],
            "data": data.content(),
            "storage": file_sha256(index_path(PREPARED_DIR, "train")),
        }
        return cls(
            name=str(run),
            plan=planned.plan,
            recipe=planned.recipe,
            quick_keys=unkeyed["quick_keys"][run.variant],
            runtime=RuntimeSettings.from_params(unkeyed),
            data_dir=PREPARED_DIR.resolve(),
            model_dir=run.model_dir.resolve(),
            work_dir=scratch_dir() / "runs" / f"{run}-{json_sha256(identity)[:16]}",
            code_root=Path.cwd(),
            code_files={file: file.read_bytes() for file in planned.inputs["code"]},
            inputs=planned.inputs,
            supervisor=dvc_process(),
        )
