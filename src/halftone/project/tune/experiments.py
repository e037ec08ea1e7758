"""A search's DVC experiments. Git holds each finished one, so that none is run twice."""

import json
import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from typing import Any

from halftone.core.git import git
from halftone.project.run.processes import Processes
from halftone.project.tune.snapshot import Snapshot, remove_clone
from halftone.review.results import RevisionResults
from halftone.review.revisions import Revision


@dataclass
class Experiment:
    # Such as tune-8f10a-4, and e3 for its round of three epochs.
    trial: str
    round: str
    # The values that are searched, and those that the search sets.
    params: dict[str, Any]
    settings: dict[str, Any]
    epochs: int
    results: RevisionResults | None = None
    error: str | None = None

    @property
    def name(self) -> str:
        return f"{self.trial}-{self.round}"

    def validation(self, metric: str) -> float | None:
        runs = chain(*self.results.records.values()) if self.results else []
        values = [record.val[metric] for record in runs if metric in record.val]
        return fmean(values) if values else None


def run_all(
    experiments: Iterable[Experiment], snapshot: Snapshot, pool: Processes, jobs: int
) -> Iterator[Experiment]:
    """Yields each as it ends. The next is drawn only when a job is free, so it can use those results."""
    waiting, running = iter(experiments), dict[str, Experiment]()
    while True:
        while len(running) < jobs and (experiment := next(waiting, None)):
            if _load(experiment, snapshot):
                yield experiment
                continue
            values = experiment.settings | experiment.params
            changes = [f"--set-param=++{key}={_for_hydra(value)}" for key, value in values.items()]
            arguments = ["exp", "run", "--name", experiment.name, *changes]
            pool.start(experiment.name, arguments, snapshot.clone(experiment.name), snapshot.variables())
            running[experiment.name] = experiment
        if not running:
            return
        process = pool.next_to_end()
        experiment = running.pop(process.name)
        if process.child.returncode in (-signal.SIGINT, -signal.SIGTERM):
            raise KeyboardInterrupt
        if process.child.returncode:
            experiment.error = f"{process.short_cause} (log: {process.log})"
        else:
            snapshot.collect(experiment.name)
            _load(experiment, snapshot)
        remove_clone(experiment.name)
        yield experiment


def _for_hydra(value: Any) -> str:
    if isinstance(value, dict):  # Hydra refuses quoted keys.
        return "{" + ",".join(f"{key}:{_for_hydra(item)}" for key, item in value.items()) + "}"
    return f"[{','.join(map(_for_hydra, value))}]" if isinstance(value, list) else json.dumps(value)


def _load(experiment: Experiment, snapshot: Snapshot) -> bool:
    if commit := git("rev-parse", "--verify", "--quiet", snapshot.reference(experiment.name), check=False):
        experiment.results = RevisionResults.load(Revision(experiment.name, commit))
    return bool(commit)
