"""`halftone run`: walks DVC's graph, and runs `dvc repro --single-item` for independent stages at once."""

import math
import re
import time
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path

from halftone.config.recipe import TrainedRecipe
from halftone.config.resolve import resolve_run
from halftone.core.errors import HalftoneError
from halftone.core.params import Params, load_params, parse_yaml
from halftone.core.runs import RunName
from halftone.data.sources.pulled import check_pulled
from halftone.evaluate.run_record import RunRecord
from halftone.project.run.processes import Process, processes

LOCK_FILE = Path("dvc.lock")
_RUN_STAGE = re.compile(r"python stages/(train|evaluate)\.py (\S+)")
# Per epoch and pixel at full width, for a variant that has never run. Only the order matters.
_GUESSED_SECONDS = 0.1


def run_stages(jobs: int) -> None:
    params = load_params()
    # Checked first, or DVC would rewrite the .dvc file of half-pulled data while `plan` checks it.
    check_pulled(Path(str(params.get("dataset"))))
    needs, commands, changed = _pipeline()
    order, waiting, failed, ended = TopologicalSorter(needs), list[str](), list[Process](), set[str]()
    seconds = {stage: _seconds(command, params) for stage, command in commands.items()}
    order.prepare()
    before = _recorded_outputs()
    with processes() as pool:
        while True:
            while ready := order.get_ready():
                due = [stage for stage in ready if stage in changed or needs[stage] & ended]
                order.done(*set(ready) - set(due))
                waiting += due
            waiting.sort(key=lambda stage: (-seconds[stage], stage))
            while waiting and len(pool.running) < jobs:
                pool.start(waiting[0], ["repro", "--single-item", waiting.pop(0)])
            if not pool.running:
                break
            process = pool.next_to_end()
            if process.child.returncode:
                failed.append(process)
                pool.say(f"{process.name} failed.")
                continue
            order.done(process.name)
            name = process.name
            if name.startswith("watch@") and _recorded_outputs().get(name) == before.get(name):
                continue  # `watch` always runs, but this time it found no change.
            ended.add(name)
            pool.say(f"{name} is done ({time.monotonic() - process.started:.0f} s).")
            lines = process.lines()
            if commands[name].startswith("python stages/train.py"):
                lines = [line for line in lines[:-1] if "warning" in line.lower()] + lines[-1:]
            pool.say(*(f"  {line}" for line in lines))
    if failed:
        causes = "".join(f"\n\n{stage.name} (its log is {stage.log}):\n{stage.cause}" for stage in failed)
        raise HalftoneError(
            f"{len(failed)} stage(s) failed, and those that depend on them were not run.{causes}"
        )
    if not ended:
        print("Data and pipelines are up to date.")


def _pipeline() -> tuple[dict[str, set[str]], dict[str, str], set[str]]:
    """Each stage's upstream stages, each stage's command, and the stages that have changed."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(_wait_for_lock=True) as repo:
            stages = repo.stage.collect("dvc.yaml", with_deps=True)
            needs = {
                stage.addressing: {dep.addressing for dep in repo.index.graph[stage] if not stage.frozen}
                for stage in stages
            }
            return needs, {stage.addressing: str(stage.cmd) for stage in stages}, set(repo.status())
    except DvcException as error:
        raise HalftoneError(f"DVC cannot read the pipeline: {error}") from None


def _recorded_outputs() -> dict[str, object]:
    stages = parse_yaml(LOCK_FILE.read_bytes(), str(LOCK_FILE)).get("stages") if LOCK_FILE.is_file() else None
    return {name: stage.get("outs") for name, stage in (stages or {}).items()}


def _seconds(command: str, params: Params) -> float:
    """A stage's priority: shared stages first, then trainings by expected length, then evaluations."""
    if not (match := _RUN_STAGE.fullmatch(command)):
        return math.inf
    if match[1] == "train":
        with suppress(HalftoneError, KeyError):  # `plan` names the cause
            recipe = resolve_run(params, run := RunName.parse(match[2])).recipe
            if not isinstance(recipe, TrainedRecipe):
                return math.inf  # A probe is quick, and a student may wait for it.
            if not (file := RunName(run.variant).record_file).is_file():
                return _GUESSED_SECONDS * recipe.epochs * (recipe.width * recipe.image_size) ** 2
            last = RunRecord.load(file)
            return last.training.seconds * recipe.epochs / last.plan["recipe"]["epochs"]
    return 0
