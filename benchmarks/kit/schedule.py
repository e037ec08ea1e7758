"""Which jobs a call runs, and for how long."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.kit.jobs import SECONDS_TO_PREPARE, Job
from benchmarks.kit.results import CUT_SHORT, Outcome, Results

# A first try may take this many times its estimate.
PATIENCE = 3


def waiting(jobs: list[Job], results: Results) -> list[Job]:
    """A job that overran goes to the back, so that one that hangs cannot take every call."""
    left = [job for job in jobs if not results.has_run(job.name)]
    return sorted(left, key=lambda job: results.overran(job.name))


def work(
    queue: list[Job],
    results: Results,
    out: Path,
    seconds: float,
    run: Callable[[Job, float], Outcome],
    clock: Callable[[], float] = time.monotonic,
) -> None:
    """Runs jobs until the next would not fit in `seconds`. The first always starts.

    In a rehearsal a job counts as its estimate, so that the calls are a real run's on a machine of any speed.
    """
    started, estimated, unprepared = clock(), 0.0, dict(SECONDS_TO_PREPARE)
    for number, job in enumerate(queue):
        left = seconds - (estimated if results.rehearsal else clock() - started)
        estimate, overran = job.seconds + unprepared.pop(job.data, 0), results.overran(job.name)
        estimated += estimate
        if number and estimate * (PATIENCE if overran else 1) > left:
            break
        limit = left if overran or math.isinf(left) else min(left, PATIENCE * estimate)
        if results.rehearsal and estimate <= left:
            limit = math.inf
        # This is what remains if the call itself is killed.
        results.outcomes[job.name] = Outcome(CUT_SHORT, overran=overran)
        results.save(out)
        results.outcomes[job.name] = outcome = run(job, limit)
        outcome.overran = outcome.state == CUT_SHORT and (overran or limit < left or not number)
        results.save(out)
        print(f"{job.name}: {outcome.state} after {outcome.seconds:.0f} s", flush=True)
