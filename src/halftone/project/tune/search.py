"""Successive halving (Jamieson and Talwalkar, 2016) over settings that Optuna proposes.

Each round trains from scratch, so every schedule runs to its end and DVC can cache the result. The rounds use
a separate seed, so that the project's seeds give an unbiased last comparison.
"""

import math
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from filelock import FileLock, Timeout

from halftone.config.recipe import TrainedRecipe
from halftone.config.resolve import resolve_run
from halftone.config.selection import Selection
from halftone.core.errors import HalftoneError
from halftone.core.files import json_sha256, scratch_dir
from halftone.core.params import Params
from halftone.core.runs import RunName
from halftone.metrics import judging_metric
from halftone.project.plan.stages import stage_digest
from halftone.project.run.processes import processes
from halftone.project.tune.experiments import Experiment, run_all
from halftone.project.tune.proposals import Proposals
from halftone.project.tune.snapshot import Snapshot
from halftone.project.tune.space import Range

# One trial in this many goes on, for this many times the epochs.
REDUCTION = 3


@dataclass(frozen=True)
class Outcome:
    metric: str
    # Each trial's longest experiment, best first.
    trials: list[Experiment]
    baseline: Experiment
    # Spent on the rounds, and on the last comparison.
    epochs: tuple[int, int]


def short_rounds(trials: int, epochs: int) -> list[int]:
    """The epochs of each round before the winner's full run."""
    rounds = max(1, math.ceil(round(math.log(trials, REDUCTION), 9)))
    return sorted({max(1, epochs // REDUCTION**power) for power in range(1, rounds + 1)})


class Search:
    def __init__(self, params: Params, variant: str, space: dict[str, Range], jobs: int) -> None:
        selection = Selection.from_params(params)
        self._variant, self._space, self._jobs = variant, space, jobs
        self._seeds = [selection.seed, *selection.extra_seeds]
        self._recipe, self._snapshot = resolve_run(params, RunName(variant)).recipe, Snapshot.take(params)
        self._settings = {"variants": [variant], "extra_seeds": [], "compare_precisions": []}
        identity = [self._snapshot.digest, stage_digest("train"), variant, repr(space)]
        self._name, self._metric = f"tune-{json_sha256(identity)[:5]}", ""
        # Each trial's latest experiment.
        self._latest: dict[str, Experiment] = {}

    def run(self, trials: int, seeds: int | None) -> Outcome:
        (folder := scratch_dir() / "tune").mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(folder / f"{self._name}.lock", timeout=0):
                try:
                    with processes(stderr=True) as self._pool:
                        return self._run(trials, seeds or len(self._seeds))
                finally:
                    for clone in folder.glob(f"{self._name}-*"):
                        shutil.rmtree(clone, ignore_errors=True)
        except Timeout:
            raise HalftoneError("the same search is running already") from None

    def _run(self, trials: int, seed_count: int) -> Outcome:
        # A probe has no epochs: each trial is one fit.
        full = self._recipe.epochs if isinstance(self._recipe, TrainedRecipe) else 1
        first, *later = short_rounds(trials, full)
        alive = self._first_round(trials, first)
        spent = first * len(self._latest)
        for epochs in later:
            alive = alive[: math.ceil(len(alive) / REDUCTION)]
            if len(alive) > 1:
                spent += epochs * len(alive)
                alive = self._ranked(
                    self._run_all(self._short(one.trial, one.params, epochs) for one in alive)
                )

        fresh = range(max(self._seeds) + 1, max(self._seeds) + seed_count)
        settings = self._settings | {"extra_seeds": [*self._seeds, *fresh][1:seed_count]}
        suffix = f"-{seed_count}seeds" if seed_count > 1 else ""
        baseline = Experiment(self._name, f"baseline{suffix}", {}, settings, full)
        finals: list[Experiment] = []
        # A learning rate that suits a short run may diverge in a long one. The next best then gets its turn.
        for best in self._ranked(self._latest.values()):
            final = Experiment(best.trial, f"full{suffix}", best.params, settings, full)
            finals += self._run_all([final] if finals else [final, baseline])
            if final.results:
                break
        del self._latest[baseline.trial]
        ranked = self._ranked(self._latest.values())
        failed = [trial for trial in self._latest.values() if trial not in ranked]
        return Outcome(self._metric, ranked + failed, baseline, (spent, len(finals) * full * seed_count))

    def _first_round(self, trials: int, epochs: int) -> list[Experiment]:
        study = Proposals(scratch_dir() / "tune" / f"{self._name}.journal", self._space)
        numbers: dict[str, int] = {}

        def proposed() -> Iterator[Experiment]:
            for number in range(trials):
                values = study.values(number)
                # With few choices, Optuna repeats itself.
                if numbers.setdefault(repr(values), number) == number:
                    yield self._short(f"{self._name}-{number + 1}", values, epochs)

        for experiment in self._run_all(proposed()):
            study.tell(numbers[repr(experiment.params)], self._score(experiment))
        if not (ranked := self._ranked(self._latest.values())):
            cause = (
                next(iter(self._latest.values())).error or "there are no validation images to rank them on"
            )
            raise HalftoneError(f"no trial gave a result. The first: {cause}")
        return ranked

    def _short(self, trial: str, params: dict[str, Any], epochs: int) -> Experiment:
        length = {"epochs": epochs} if isinstance(self._recipe, TrainedRecipe) else {}
        settings = self._settings | {"seed": 1000 + max(self._seeds)} | length
        return Experiment(trial, f"e{epochs}", params, settings, epochs)

    def _run_all(self, experiments: Iterable[Experiment]) -> Iterator[Experiment]:
        for experiment in run_all(experiments, self._snapshot, self._pool, self._jobs):
            self._latest[experiment.trial] = experiment
            if (results := experiment.results) and not self._metric:
                task, recipe = results.records[self._variant][0].task, self._recipe
                self._metric = judging_metric(recipe.monitor(task.name), task, recipe.balance, results.params)
            values = "".join(f"{key}={value} " for key, value in experiment.params.items())
            score = f"val {self._metric} {experiment.validation(self._metric) or 0:.4f}"
            outcome = f"failed: {experiment.error}" if experiment.error else score
            self._pool.say(f"{experiment.name}: {values}{outcome}")
            yield experiment

    def _score(self, experiment: Experiment) -> float | None:
        """Higher is better."""
        score = experiment.validation(self._metric)
        return -score if score is not None and self._metric == "loss" else score

    def _ranked(self, experiments: Iterable[Experiment]) -> list[Experiment]:
        """Those with a result, best first: by round, then by score, then by loss."""

        def rank(one: Experiment) -> tuple[object, ...]:
            is_final, loss = "seed" not in one.settings, one.validation("loss") or 0
            return is_final, one.epochs, self._score(one), -loss, one.name

        return sorted((one for one in experiments if self._score(one) is not None), key=rank, reverse=True)
