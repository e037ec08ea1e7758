"""Optuna's part in a search: which values to try. Its journal lets a killed search find them again."""

import warnings
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from halftone.project.tune.space import Range

# This many trials are spread evenly over the space. TPE proposes the rest from their results.
SPREAD_TRIALS = 9


class _Spread(optuna.samplers.QMCSampler):
    def __init__(self, distributions: dict[str, Any]) -> None:
        super().__init__(scramble=True, seed=0)
        self._distributions = distributions

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, Any]:
        """Optuna would wait for a finished trial, and draw at random until then."""
        return self._distributions


class Proposals:
    def __init__(self, journal: Path, space: dict[str, Range]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        # Optuna's own choice of lock is a symbolic link, which Windows lets few users make.
        storage = JournalStorage(JournalFileBackend(str(journal), JournalFileOpenLock(str(journal))))
        self._study = optuna.create_study(
            storage=storage, study_name="search", direction="maximize", load_if_exists=True
        )
        self._space = space

    def values(self, number: int) -> dict[str, Any]:
        if number == len(self._trials()):
            distributions = {key: range_.distribution for key, range_ in self._space.items()}
            guided = optuna.samplers.TPESampler(n_startup_trials=1, constant_liar=True, seed=number)
            self._study.sampler = _Spread(distributions) if number < SPREAD_TRIALS else guided
            self._study.ask(distributions)
        drawn = self._trials()[number].params
        return {key: range_.value(drawn[key]) for key, range_ in self._space.items()}

    def tell(self, number: int, score: float | None) -> None:
        state = TrialState.FAIL if score is None else TrialState.COMPLETE
        self._study.tell(self._trials()[number].number, score, state, skip_if_finished=True)

    def _trials(self) -> list[FrozenTrial]:
        """Leaves out a trial that was killed before all its values were drawn."""
        return [trial for trial in self._study.trials if trial.params.keys() == self._space.keys()]
