"""What a run shows: a progress bar on a terminal, plain lines elsewhere, and its log file."""

import logging
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from halftone.metrics import ACCURACIES, HEADLINE_METRICS, MetricSums, metrics_of
from halftone.models.training_record import EpochRow

if TYPE_CHECKING:
    from rich.live import Live

log = logging.getLogger("halftone")

SECONDS_BETWEEN_PLAIN_LINES = 5

# Only the main worker adds handlers; a launcher's own must not repeat every line.
log.propagate = False


class _Stdout(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stdout is looked up late, because a live progress bar replaces it.
        try:
            print(record.getMessage(), flush=True)
        except OSError:  # a closed pipe or terminal must not cost the checkpoint
            self.setLevel(logging.CRITICAL)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """INFO is shown; the file also gets DEBUG."""
    file = logging.FileHandler(path, encoding="utf-8")
    file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    handlers = [file, _Stdout(logging.INFO)]
    log.setLevel(logging.DEBUG)
    logging.raiseExceptions = False
    for handler in handlers:
        log.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            log.removeHandler(handler)
        with suppress(OSError):  # a full disk, which the run has reported already
            file.close()


def metrics_text(metrics: Mapping[str, float | None], task: str, keeping: str = "loss") -> str:
    if (loss := metrics["loss"]) is None:
        return "loss not finite"
    shown = (*ACCURACIES, HEADLINE_METRICS[task], keeping)
    shares = [
        f"{label} {metrics[name]:.1%}"
        for name, label in metrics_of(task).items()
        if name in shown and name in metrics
    ]
    return " ".join([f"loss {loss:.3f}", *shares])


def results_line(row: EpochRow, task: str, keeping: str) -> str:
    splits = ["train", "val"] if row.validated else ["train"]
    return " | ".join(f"{split} {metrics_text(row.metrics(split), task, keeping)}" for split in splits)


def epoch_line(name: str, row: EpochRow, epochs: int, task: str, keeping: str) -> str:
    line = f"{name} epoch {row.epoch}/{epochs} at {row.image_size} px: {results_line(row, task, keeping)}"
    if row.skipped_steps or row.loss_scale != 1:
        line += f" | loss scale {row.loss_scale:g}, {row.skipped_steps} skipped"
    return line


@dataclass(frozen=True)
class Window:
    """The steps since the last look at the device."""

    steps: int
    images: int
    seconds: float
    data_seconds: float


class StepDisplay:
    def __init__(self, name: str, task: str, total_steps: int, visible: bool) -> None:
        self._name, self._total, self._last_line = name, total_steps, time.monotonic()
        self._task, self._on_terminal = task, visible and sys.stdout.isatty()
        self._live: Live | None = None

    def show(self, step: int, sums: MetricSums, rate: float, window: Window) -> None:
        step_seconds = window.seconds / window.steps
        eta = timedelta(seconds=round(max(0, self._total - step) * step_seconds))
        head = f"{self._name} step {step}/{self._total} ETA {eta}"
        results = (
            f"{metrics_text(sums.means(self._task), self._task)} lr {rate:.3g} "
            f"data {1000 * window.data_seconds / window.steps:.1f} ms step {1000 * step_seconds:.1f} ms "
            f"{window.images / window.seconds:,.0f} img/s"
        )
        due = time.monotonic() - self._last_line >= SECONDS_BETWEEN_PLAIN_LINES or step == self._total
        log.log(logging.INFO if due and not self._on_terminal else logging.DEBUG, "%s %s", head, results)
        if due:
            self._last_line = time.monotonic()
        if self._on_terminal:
            self._draw(step, head, results)

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def _draw(self, step: int, head: str, results: str) -> None:
        from rich.columns import Columns
        from rich.console import Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        if self._live is None:
            self._live = Live(auto_refresh=False, transient=True)
            self._live.start()
        bar = Columns([ProgressBar(self._total, step, width=30), Text(head)])
        self._live.update(Group(bar, Text(results)), refresh=True)
