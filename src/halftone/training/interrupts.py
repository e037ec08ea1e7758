"""Turns Ctrl-C, SIGTERM and a supervisor's death into a request to stop after the current step."""

import os
import signal
import threading
from types import FrameType
from typing import Any, Self

from halftone.core.errors import HalftoneError

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interrupted(HalftoneError):
    def __init__(self, message: str, signal_number: int = signal.SIGTERM) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


class Interrupts:
    def __init__(self, supervisor: int | None) -> None:
        self._supervisor, self._received = supervisor, 0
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
        orphaned = self._supervisor is not None and os.getppid() != self._supervisor
        return self._received or (signal.SIGTERM if orphaned else 0)
