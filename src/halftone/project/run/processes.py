"""DVC commands side by side, with one line of progress each."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from halftone.core.files import scratch_dir
from halftone.core.markup.blocks import printable
from halftone.core.progress import status

POLL_SECONDS = 0.1
SECONDS_TO_STOP = 60
_DVC_CHATTER = re.compile(
    r"Running stage |> |(Updating|Generating) lock file|To (track|enable) |\t(git add|dvc config)"
    r"|WARNING: No file hash info|Use `dvc push`|'.*\.dvc' didn't change|Verifying data"
    r"|Data and pipelines are up|Stage '.*' (didn't change|is cached)|Restored stage|Waiting to acquire|$"
)
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b")


@dataclass
class Process:
    name: str
    log: Path
    child: "subprocess.Popen[bytes]"
    started: float

    def lines(self, last_bytes: int = 1_000_000) -> list[str]:
        """The end of the log, without DVC's own messages."""
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - last_bytes))
            text = file.read().decode(errors="replace")
        return [line for line in text.splitlines() if not _DVC_CHATTER.match(line)]

    @property
    def progress(self) -> str:
        last_line = (self.lines(4000) or ["starting"])[-1]
        return f"{self.name} ({time.monotonic() - self.started:.0f} s): {last_line}"

    @property
    def cause(self) -> str:
        """Why it failed: the stage's error message if it printed one, else the end of the log."""
        lines = self.lines()
        errors = [row for row, line in enumerate(lines) if line.startswith("error: ")]
        return "\n".join(lines[errors[-1] if errors else -12 :]) or f"exit code {self.child.returncode}"

    @property
    def short_cause(self) -> str:
        """One line: the stage's own error, else the exception that ended it, else what DVC saw."""
        lines = self.cause.splitlines()
        if lines[0].startswith("error: "):
            return lines[0].removeprefix("error: ")
        return next(filter(_EXCEPTION.match, reversed(lines)), lines[-1]).removeprefix("ERROR: ")


class Processes:
    def __init__(self, stderr: bool) -> None:
        self.running: list[Process] = []
        self._stderr = stderr

    def start(
        self, name: str, arguments: Sequence[str], folder: Path = Path(), variables: Mapping[str, str] = {}
    ) -> None:
        log = scratch_dir() / "logs" / (re.sub(r"[^\w@.-]", "-", name) + ".log")
        log.parent.mkdir(parents=True, exist_ok=True)
        # The stages call `python`, which must be this one.
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
        with log.open("wb") as output:
            child = subprocess.Popen(
                [sys.executable, "-m", "dvc", "--wait-for-lock", *arguments],
                cwd=folder,
                env={**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1", **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        self.running.append(Process(name, log, child, time.monotonic()))

    def next_to_end(self) -> Process:
        while not (ended := [process for process in self.running if process.child.poll() is not None]):
            time.sleep(POLL_SECONDS)
        self.running.remove(ended[0])
        return ended[0]

    def say(self, *lines: str) -> None:
        for line in lines:
            # The stream is looked up late, because a live progress display replaces it.
            print(printable(line), file=sys.stderr if self._stderr else sys.stdout, flush=True)


@contextmanager
def processes(stderr: bool = False) -> Iterator[Processes]:
    """On Ctrl-C or SIGTERM, those still running are ended. A training then saves a checkpoint."""
    started = Processes(stderr)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with status(lambda _: "\n".join(printable(process.progress) for process in started.running.copy())):
        try:
            yield started
        finally:
            for process in started.running:
                _end(process.child)
            signal.signal(signal.SIGTERM, before)


def _end(child: "subprocess.Popen[bytes]") -> None:
    """DVC does not forward signals, so every process below it is signalled too."""
    with suppress(psutil.NoSuchProcess):
        dvc = psutil.Process(child.pid)
        family = [dvc, *dvc.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        psutil.wait_procs(family, SECONDS_TO_STOP)
