"""A running stage's curves, for `dvc exp show` and `dvc plots diff`, through DVCLive."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from halftone.models.training_record import EpochRow

log = logging.getLogger("halftone")

# DVCLive takes a second to start, which a shorter run would not repay.
LEAST_SECONDS = 1.0


class LiveCurves:
    """Each process writes the whole history anew, so a resume leaves no gap and repeats no epoch."""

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
