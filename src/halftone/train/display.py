"""What a run shows: its progress, a line for each epoch, and its log file."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from halftone.core.progress import Progress, progress
from halftone.metrics import headline, metrics_of
from halftone.models.training_record import EpochRow
from halftone.task import Task

log = logging.getLogger("halftone")

# Only the main worker adds handlers; a launcher's handlers must not print every line again.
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


def metrics_text(metrics: Mapping[str, float | None], task: Task, monitor: str = "loss") -> str:
    if (loss := metrics["loss"]) is None:
        return "loss not finite"
    shown = ("top1", "top5", headline(task), monitor)
    shares = [
        f"{label} {metrics[name]:.1%}"
        for name, label in metrics_of(task).items()
        if name in shown and name in metrics
    ]
    return " ".join([f"loss {loss:.3f}", *shares])


def results_line(row: EpochRow, task: Task, monitor: str) -> str:
    splits = ["train", "val"] if row.validated else ["train"]
    return " | ".join(f"{split} {metrics_text(row.metrics(split), task, monitor)}" for split in splits)


def epoch_line(name: str, row: EpochRow, epochs: int, task: Task, monitor: str) -> str:
    line = f"{name} epoch {row.epoch}/{epochs} at {row.image_size} px: {results_line(row, task, monitor)}"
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
    def __init__(self, name: str, task: Task, total_steps: int, visible: bool) -> None:
        self._name, self._task, self._total, self._visible = name, task, total_steps, visible
        self._progress: Progress | None = None

    @contextmanager
    def running(self, first_step: int) -> Iterator[None]:
        shown = progress(f"{self._name} steps", self._total, done=first_step)
        with shown if self._visible else nullcontext() as self._progress:
            yield

    def show(
        self, step: int, means: Mapping[str, float | None], learning_rate: float, window: Window
    ) -> None:
        results = (
            f"{metrics_text(means, self._task)} lr {learning_rate:.3g} "
            f"data {1000 * window.data_seconds / window.steps:.1f} ms "
            f"step {1000 * window.seconds / window.steps:.1f} ms {window.images / window.seconds:,.0f} img/s"
        )
        log.debug("%s step %d/%d %s", self._name, step, self._total, results)
        if self._progress:
            self._progress(step, results)
