"""Runs on one machine share it through file locks, which the system frees however a run ends."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from halftone.core.files import scratch_dir

SECONDS_BETWEEN_TRIES = 0.5


class _Lock(FileLock):
    def __del__(self, *_: object) -> None:
        """Python's teardown would free it while the process still holds its card."""


def _path(name: str) -> Path:
    return scratch_dir() / "claims" / f"{name}.lock"


def _take(name: str, held: ExitStack) -> bool:
    _path(name).parent.mkdir(parents=True, exist_ok=True)
    try:
        held.enter_context(_Lock(_path(name), timeout=0))
    except Timeout:
        return False
    return True


def claim_until_exit(names: Sequence[str], wanted: int, notice: str) -> list[int]:
    """Waits until `wanted` of them are free, and holds none meanwhile. Returns their places in `names`."""
    told = False
    while True:
        with ExitStack() as held:
            own: list[int] = []
            for place, name in enumerate(names):
                own += [place] * (len(own) < wanted and _take(name, held))
            if len(own) == wanted:
                held.pop_all()
                return own
        if not told:
            told = True
            print(notice, flush=True)
        time.sleep(SECONDS_BETWEEN_TRIES)


@contextmanager
def a_seat(kind: str) -> Iterator[None]:
    """Never waits: a seat only lets the others count this run."""
    with ExitStack() as held:
        next(number for number in count() if _take(f"{kind}-{number}", held))
        yield


def seats_taken(kind: str) -> int:
    taken = 0
    for path in _path(kind).parent.glob(f"{kind}-*.lock"):
        with ExitStack() as probe:
            taken += not _take(path.stem, probe)
    return taken
