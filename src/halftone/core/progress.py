"""The one progress display, on stderr: a bar on a terminal, and a plain line every few seconds in a log.

A background thread draws it, so quick work shows nothing, and one long step still shows that it is running.
"""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TypeVar

from halftone.core.markup.blocks import printable

Item = TypeVar("Item")

SECONDS_BEFORE_BAR, SECONDS_BETWEEN_FRAMES = 1.0, 0.2
# Lines in a log start at the first interval, and thin out to the second as the work goes on.
SECONDS_BETWEEN_LINES, MOST_SECONDS_BETWEEN_LINES = 5.0, 30.0
BAR_WIDTH = 20

# What is being shown, outermost first. Each gives its text, with a bar if its argument is true.
_shown: list[Callable[[bool], str]] = []
_drawing = threading.Lock()


class Progress:
    """Call it with the amount done so far, and optionally a note such as the current loss."""

    def __init__(self, title: str, total: int | None, in_bytes: bool, done: int) -> None:
        self._title, self._total, self._in_bytes = title, total, in_bytes
        self._started, self._note = time.monotonic(), ""
        self._latest = (self._started, done)
        # (time, done) at most once a second: the time left follows the recent speed.
        self._recent = deque([self._latest], maxlen=60)

    def __call__(self, done: int, note: str = "") -> None:
        self._latest, self._note = (time.monotonic(), done), note
        if self._latest[0] - self._recent[-1][0] >= 1:
            self._recent.append(self._latest)

    def add(self, amount: int) -> None:
        self(self._latest[1] + amount)

    def text(self, with_bar: bool = False) -> str:
        (first_time, first_done), (last_time, done) = self._recent[0], self._latest
        now, total = time.monotonic(), self._total
        parts, bar = [], ""
        if total:
            parts.append(f"{self._amount(done)} of {self._amount(total)}")
            bar = ("#" * (BAR_WIDTH * min(done, total) // total)).ljust(BAR_WIDTH, "-")
        elif done:
            parts.append(self._amount(done))
        if total and first_done < done < total:
            end = last_time + (total - done) * (last_time - first_time) / (done - first_done)
            parts.append(f"{timedelta(seconds=max(1, round(end - now)))} left")
        else:
            parts.append(f"{timedelta(seconds=round(now - self._started))} so far")
        head = f"{self._title}: [{bar}] " if with_bar and bar else f"{self._title}: "
        return printable(head + ", ".join(parts) + (f" | {self._note}" if self._note else ""))

    def _amount(self, value: int) -> str:
        return f"{value / 1e6:,.1f} MB" if self._in_bytes else f"{value:,}"


@contextmanager
def progress(
    title: str, total: int | None = None, *, in_bytes: bool = False, done: int = 0
) -> Iterator[Progress]:
    """Without a `total` it shows the time spent. `done` is where resumed work starts. Displays may nest."""
    current = Progress(title, total, in_bytes, done)
    with status(current.text):
        yield current


def track(items: Iterable[Item], title: str, total: int | None = None) -> Iterator[Item]:
    """Yields the items, and counts each as done when the next is asked for."""
    with progress(title, len(items) if total is None and isinstance(items, Sized) else total) as show:
        for done, item in enumerate(items, 1):
            yield item
            show(done)


@contextmanager
def status(text: Callable[[bool], str]) -> Iterator[None]:
    """Keeps showing `text(on_terminal)`, which may have several lines and is called from another thread."""
    stop = threading.Event()
    thread = threading.Thread(target=_draw, args=(stop,), name="progress", daemon=True)
    _shown.append(text)
    is_outermost = _drawing.acquire(blocking=False)
    try:
        if is_outermost:
            thread.start()
        yield
    finally:
        _shown.remove(text)
        if is_outermost:
            stop.set()
            _drawing.release()
            thread.join()


def _draw(stop: threading.Event) -> None:
    with suppress(OSError, ValueError):  # a closed pipe or terminal must not end the work
        if sys.stderr.isatty():
            _draw_bars(stop)
        else:
            _print_lines(stop)


def _draw_bars(stop: threading.Event) -> None:
    if stop.wait(SECONDS_BEFORE_BAR):
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True)
    if not console.is_interactive:  # TERM=dumb cannot redraw
        return _print_lines(stop)
    # Printed lines appear above the bar. Output that goes to a file or a pipe must stay there.
    with Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as live:
        while not stop.is_set():
            live.update(Text("\n".join(text(True) for text in _shown.copy())), refresh=True)
            stop.wait(SECONDS_BETWEEN_FRAMES)


def _print_lines(stop: threading.Event) -> None:
    interval = SECONDS_BETWEEN_LINES
    while not stop.wait(interval):
        # Only the innermost, which says most about what is happening now.
        for text in _shown[-1:]:
            if lines := text(False):
                sys.stderr.write(f"{lines}\n")
                sys.stderr.flush()
        interval = min(1.05 * interval, MOST_SECONDS_BETWEEN_LINES)
