"""An ordered parallel map that never runs far ahead of its reader."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from halftone.core.machine import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 16
_CHUNK = 8


def usable_threads() -> int:
    return min(usable_cores(), _MAX_THREADS)


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Threads are enough: decoding, resizing and hashing all release the interpreter's lock."""
    if threads == 1:
        yield from map(work, items)
        return
    remaining = iter(items)
    pending: deque[Future[list[Result]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        while chunk := list(islice(remaining, _CHUNK)):
            pending.append(pool.submit(list, map(work, chunk)))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class Budget:
    """Threads wait until their amounts fit into the total together."""

    def __init__(self, total: int) -> None:
        self._free, self._changed = total, threading.Condition()

    @contextmanager
    def share(self, amount: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: amount <= self._free)
            self._free -= amount
        try:
            yield
        finally:
            with self._changed:
                self._free += amount
                self._changed.notify_all()
