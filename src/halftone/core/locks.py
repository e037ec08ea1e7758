"""Runs on one machine share its GPUs and cores through file locks, which end however a run ends."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from pathlib import Path

from filelock import FileLock, Timeout

from halftone.core.files import scratch_dir

SECONDS_BETWEEN_TRIES = 0.5


class _Lock(FileLock):
    def __del__(self, *_: object) -> None:
        """FileLock would unlock as Python shuts down, while the process still holds the GPU's memory."""


def _folder() -> Path:
    return scratch_dir() / "locks"


def _try_lock(name: str, held: ExitStack) -> bool:
    _folder().mkdir(parents=True, exist_ok=True)
    try:
        held.enter_context(_Lock(_folder() / f"{name}.lock", timeout=0))
    except Timeout:
        return False
    return True


def lock_until_exit(names: Sequence[str], wanted: int, notice: str) -> list[int]:
    """Waits until `wanted` of them are free, and holds none meanwhile. Returns their indices in `names`."""
    for attempt in count():
        with ExitStack() as held:
            locked = list(islice((i for i, name in enumerate(names) if _try_lock(name, held)), wanted))
            if len(locked) == wanted:
                held.pop_all()
                break
        if not attempt:
            print(notice, flush=True)
        time.sleep(SECONDS_BETWEEN_TRIES)
    return locked


@contextmanager
def registered(kind: str) -> Iterator[None]:
    """Holds the first free lock of a numbered series, so that other runs can count this one. Never waits."""
    with ExitStack() as held:
        next(number for number in count() if _try_lock(f"{kind}-{number}", held))
        yield


def count_registered(kind: str) -> int:
    taken = 0
    for path in _folder().glob(f"{kind}-*.lock"):
        with ExitStack() as trial:
            taken += not _try_lock(path.stem, trial)
    return taken
