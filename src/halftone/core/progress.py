"""Progress as a bar on a terminal, and as an occasional plain line elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress(title: str, total: int | None, *, in_bytes: bool = False) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the amount done so far."""
    if not sys.stderr.isatty():
        yield _plain_lines(title, total, in_bytes)
        return

    from rich import progress as bars
    from rich.console import Console

    amounts = [bars.DownloadColumn(), bars.TransferSpeedColumn()] if in_bytes else [bars.MofNCompleteColumn()]
    label = bars.TextColumn("{task.description}", markup=False)
    columns = [label, bars.BarColumn(), *amounts, bars.TimeRemainingColumn()]
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)


def _plain_lines(title: str, total: int | None, in_bytes: bool) -> Callable[[int], None]:
    last_line = time.monotonic()

    def amount(value: int) -> str:
        return f"{value / 1e6:,.1f} MB" if in_bytes else f"{value:,}"

    def show(done: int) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            print(f"{title}: {amount(done)}" + (f" of {amount(total)}" if total else ""), file=sys.stderr)

    return show
