"""Successive halving (Jamieson and Talwalkar, 2016) over settings that Optuna proposes.

Each round trains afresh with its own number of epochs, so every schedule ends annealed and DVC's cache stays
true. The rounds use a seed of their own, which leaves the project's fresh for the last comparison.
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
from halftone.project.run.processes import Processes, processes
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
    # Of the rounds, and of the last comparison.
    epochs: tuple[int, int]


def short_rounds(trials: int, epochs: int) -> list[int]:
    """The epochs of each round before the winner's full run."""
    rounds = max(1, math.ceil(round(math.log(trials, REDUCTION), 9)))
    return sorted({max(1, epochs // REDUCTION**power) for power in range(1, rounds + 1)})


class Search:
    def __init__(self, params: Params, variant: str, space: dict[str, Range], jobs: int) -> None:
        self._selection = Selection.from_params(params)
        self._variant, self._space, self._jobs = variant, space, jobs
        self._recipe, self._snapshot = resolve_run(params, RunName(variant)).recipe, Snapshot.take(params)
        # A probe has no epochs, so each of its trials is one full fit.
        self._epochs = self._recipe.epochs if isinstance(self._recipe, TrainedRecipe) else None
        identity = [self._snapshot.digest, stage_digest("train"), variant, repr(space)]
        self._name, self._metric = f"tune-{json_sha256(identity)[:5]}", ""

    def run(self, trials: int, seeds: int | None) -> Outcome:
        (folder := scratch_dir() / "tune").mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(folder / f"{self._name}.lock", timeout=0):
                try:
                    with processes(stderr=True) as pool:
                        return self._run(trials, seeds, pool)
                finally:
                    for clone in folder.glob(f"{self._name}-*"):
                        shutil.rmtree(clone, ignore_errors=True)
        except Timeout:
            raise HalftoneError("this very search is running already") from None

    def _run(self, trials: int, seeds: int | None, pool: Processes) -> Outcome:
        full = self._epochs or 1
        first, *later = short_rounds(trials, full)
        longest = self._first_round(trials, first, pool)
        alive, spent = self._ranked(longest.values()), first * len(longest)
        for epochs in later:
            alive = alive[: math.ceil(len(alive) / REDUCTION)]
            if len(alive) > 1:
                spent += epochs * len(alive)
                alive = self._next_round([self._short(own, epochs) for own in alive], longest, pool)
        own_seeds = self._seeds(seeds)
        settings = self._settings() | {"extra_seeds": own_seeds[1:]}
        suffix = f"-{len(own_seeds)}seeds" * (len(own_seeds) > 1)
        baseline = Experiment(f"{self._name}-baseline{suffix}", {}, settings, full)
        runs = 1
        # A rate that suits a short run may still diverge in a long one.
        for best in self._ranked(longest.values()):
            final = Experiment(f"{_trial_of(best)}-full{suffix}", best.params, settings, full)
            self._next_round([final, *[baseline] * (runs == 1)], longest, pool)
            runs += 1
            if final.side:
                break
        longest.pop(_trial_of(baseline), None)
        ranked = self._ranked(longest.values())
        failed = [own for own in longest.values() if own not in ranked]
        return Outcome(self._metric, ranked + failed, baseline, (spent, runs * full * len(own_seeds)))

    def _first_round(self, trials: int, epochs: int, pool: Processes) -> dict[str, Experiment]:
        study = Proposals(scratch_dir() / "tune" / f"{self._name}.journal", self._space)
        numbers, ended = dict[str, int](), dict[str, Experiment]()

        def proposed() -> Iterator[Experiment]:
            for number in range(trials):
                values = study.values(number)
                # Among few choices, the same ones come up again.
                if numbers.setdefault(repr(values), number) == number:
                    yield Experiment(
                        f"{self._name}-{number + 1}-e{epochs}", values, self._settings(epochs), epochs
                    )

        for experiment in self._finished(proposed(), pool):
            ended[_trial_of(experiment)] = experiment
            study.tell(numbers[repr(experiment.params)], self._score(experiment))
        if not self._ranked(ended.values()):
            cause = next(iter(ended.values())).error or "there are no validation images to rank them on"
            raise HalftoneError(f"no trial gave a result. The first: {cause}")
        return ended

    def _next_round(
        self, experiments: list[Experiment], longest: dict[str, Experiment], pool: Processes
    ) -> list[Experiment]:
        longest |= {_trial_of(own): own for own in self._finished(experiments, pool)}
        return self._ranked(experiments)

    def _finished(self, experiments: Iterable[Experiment], pool: Processes) -> Iterator[Experiment]:
        for experiment in run_all(experiments, self._snapshot, pool, self._jobs):
            if experiment.side and not self._metric:
                task = experiment.side.records[self._variant][0].task
                keeping = self._recipe.monitor(task)
                self._metric = judging_metric(keeping, task, self._recipe.balance, experiment.side.params)
            values = "".join(f"{key}={value} " for key, value in experiment.params.items())
            score = experiment.validation(self._metric)
            result = (
                f"failed: {experiment.error}" if experiment.error else f"val {self._metric} {score or 0:.4f}"
            )
            pool.say(f"{experiment.name}: {values}{result}")
            yield experiment

    def _score(self, experiment: Experiment) -> float | None:
        """Higher is better."""
        score = experiment.validation(self._metric)
        return -score if score is not None and self._metric == "loss" else score

    def _ranked(self, experiments: Iterable[Experiment]) -> list[Experiment]:
        """Those with a result. A later round comes first, and the loss breaks ties."""

        def standing(own: Experiment) -> tuple[object, ...]:
            return (
                "seed" not in own.settings,
                own.epochs,
                self._score(own),
                -(own.validation("loss") or 0),
                own.name,
            )

        return sorted(
            (own for own in experiments if self._score(own) is not None), key=standing, reverse=True
        )

    def _short(self, earlier: Experiment, epochs: int) -> Experiment:
        return Experiment(f"{_trial_of(earlier)}-e{epochs}", earlier.params, self._settings(epochs), epochs)

    def _settings(self, short_epochs: int | None = None) -> dict[str, Any]:
        settings: dict[str, Any] = {"variants": [self._variant], "extra_seeds": [], "compare_precisions": []}
        if short_epochs is None:
            return settings
        seed = 1000 + max([self._selection.seed, *self._selection.extra_seeds])
        return settings | {"seed": seed} | ({"epochs": short_epochs} if self._epochs else {})

    def _seeds(self, count: int | None) -> list[int]:
        own = [self._selection.seed, *self._selection.extra_seeds]
        return own if count is None else [*own, *range(max(own) + 1, max(own) + count)][:count]


def _trial_of(experiment: Experiment) -> str:
    return "-".join(experiment.name.split("-")[:3])
