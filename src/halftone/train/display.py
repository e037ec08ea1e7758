"""What a run shows: its progress, a line for each epoch, its log file and its live curves."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from halftone.metrics import headline, metrics_of
from halftone.models.training_record import EpochRow
from halftone.task import Task

log = logging.getLogger("halftone")

# Only the main worker adds handlers; a launcher's handlers must not print every line again.
log.propagate = False
# DVCLive takes a second to start, which a shorter run would not repay.
LEAST_SECONDS = 1.0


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


class LiveCurves:
    """For `dvc exp show` and `dvc plots diff` while the stage runs, through DVCLive.

    Each process writes the whole history anew, so a resume leaves no gap and repeats no epoch.
    """

    def __init__(self, folder: Path | None, run: str, metric: str) -> None:
        # A worker on another machine has no project to write into.
        self._folder = folder if folder and folder.is_dir() else None
        self._run, self._names = run, list(dict.fromkeys(["train_loss", "val_loss", f"val_{metric}"]))
        self._live: Any = None
        self._written, self._started = 0, time.monotonic()

    def show(self, history: Sequence[EpochRow], at_once: bool = False) -> None:
        if self._folder and history and (at_once or time.monotonic() - self._started >= LEAST_SECONDS):
            try:
                self._write(self._folder, history)
            except Exception as error:  # whatever it is, it must not cost the run
                log.info("warning: %s has no live curves from here on: %s", self._run, error)
                self._folder = None

    def _write(self, folder: Path, history: Sequence[EpochRow]) -> None:
        self._live = self._live or _open(folder, self._run)
        for row in history[self._written :]:
            self._live.step = row.epoch
            for name in self._names:
                if (value := getattr(row, name, None)) is not None:
                    self._live.log_metric(f"{self._run}/{name}", round(value, 5))
        self._written = len(history)
        # Not `end`, which would add these files to the experiment.
        self._live.next_step()


def _open(folder: Path, run: str) -> Any:
    from dvclive import Live

    class Apart(Live):
        """dvc.yaml can name a folder of metrics and one of plots, but not a file for each run."""

        metrics_file = str(folder / "scores" / f"{run}.json")
        plots_dir = str(folder / "curves" / run)

    logging.getLogger("dvclive").setLevel(logging.ERROR)
    return Apart(Apart.plots_dir, dvcyaml=None, save_dvc_exp=False)
