"""Turns Ctrl-C, SIGTERM and a supervisor's death into a request to stop after the current step."""

import os
import signal
import threading
import time
from types import FrameType
from typing import Any, Self

import psutil

from halftone.core.errors import HalftoneError

# SLURM can be told to send SIGUSR1 ahead of a job's time limit.
SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")
SIGNALS = [getattr(signal, name) for name in SIGNAL_NAMES if hasattr(signal, name)]
SECONDS_BETWEEN_LOOKS = 0.25


class Interrupted(HalftoneError):
    def __init__(self, message: str, signal_number: int = signal.SIGTERM) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


class Interrupts:
    def __init__(self, supervisor: int | None) -> None:
        self._supervisor, self._received, self._last_look = supervisor, 0, time.monotonic()
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # nohup ignores SIGHUP, and must go on doing so.
            heard = [n for n in SIGNALS if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
            self._previous = {number: signal.signal(number, self._receive) for number in heard}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if number == self._received == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number

    @property
    def pending(self) -> int:
        """The signal's number, or 0."""
        if self._supervisor is not None and time.monotonic() - self._last_look >= SECONDS_BETWEEN_LOOKS:
            self._last_look = time.monotonic()
            # When the supervisor dies, this process is given another parent.
            if self._supervisor not in (parent.pid for parent in psutil.Process().parents()):
                self._received = self._received or signal.SIGTERM
        return self._received


def dvc_process() -> int | None:
    """DVC does not pass SIGTERM on, and nobody would record the outputs of a stage that outlives it."""
    if "DVC_STAGE" not in os.environ:
        return None
    return next(
        (parent.pid for parent in psutil.Process().parents() if not parent.name().endswith("sh")), None
    )
