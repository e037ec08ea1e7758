"""An ordered map that moves from this process to a pool of them once that pays."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple, TypeVar

from halftone.core.machine import usable_cores
from halftone.core.pool import Pool

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_PROCESSES = 32
# Work starts in this process. After a trial, processes take over if what is left repays their start.
TRIAL_SECONDS, WORTH_PROCESSES_SECONDS = 0.1, 2.0
# A quicker item takes less time to do than to hand over.
WORTH_SENDING_SECONDS = 1e-4
_TASK_SECONDS, _TASK_ITEMS, _TASK_BYTES = 0.05, 32, 4 << 20


class Load(NamedTuple):
    """The memory that working on an item takes, in any unit, and the bytes to send it to a process."""

    weight: int
    bytes: int


def process_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    count: int,
    load_of: Callable[[Item], Load],
    budget: int,
) -> Iterator[Result]:
    """The items in progress weigh no more than `budget` together, unless one does by itself."""
    remaining, spent = iter(items), 0.0
    for done, item in enumerate(remaining, 1):
        started = time.thread_time()
        result = work(item)
        # The first item may load libraries, so it says little of the others.
        if done > 1:
            spent += time.thread_time() - started
        yield result
        each, left = spent / max(1, done - 1), count - done
        worthwhile = each >= WORTH_SENDING_SECONDS and each * left >= WORTH_PROCESSES_SECONDS
        if spent < TRIAL_SECONDS or not worthwhile:
            continue
        if (processes := min(usable_cores(), MAX_PROCESSES, left)) > 1:
            size = max(1, min(_TASK_ITEMS, int(_TASK_SECONDS / max(each, 1e-9))))
            with Pool(processes, "decoding") as pool:
                yield from _in_pool(pool, work, _tasks(remaining, size, load_of), budget)


def _tasks(
    items: Iterator[Item], size: int, load_of: Callable[[Item], Load]
) -> Iterator[tuple[list[Item], int]]:
    """Batches of items, each with the weight of its heaviest."""
    task, weight, sent = list[Item](), 0, 0
    for item in items:
        load = load_of(item)
        task.append(item)
        weight, sent = max(weight, load.weight), sent + load.bytes
        if len(task) == size or sent >= _TASK_BYTES:
            yield task, weight
            task, weight, sent = [], 0, 0
    if task:
        yield task, weight


def _in_pool(
    pool: Pool, work: Callable[[Item], Result], tasks: Iterator[tuple[list[Item], int]], budget: int
) -> Iterator[Result]:
    pending: deque[Future[list[Result]]] = deque()
    weights: dict[Future[list[Result]], int] = {}
    for task, weight in tasks:
        while weights and sum(weights.values()) + weight > budget:
            for finished in wait(weights, return_when=FIRST_COMPLETED).done:
                del weights[finished]
        pending.append(pool.submit(list, map(work, task)))
        weights[pending[-1]] = weight
        if len(pending) > 3 * pool.size:
            yield from pending[0].result()
            weights.pop(pending.popleft(), None)
    while pending:
        yield from pending.popleft().result()
