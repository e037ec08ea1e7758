"""The one worker pool: threads, or light processes for work that the interpreter lock would keep on one core.

multiprocessing's pools import the main script again, and with it torch, and pass every result through one
thread. These processes import only what their tasks need, and each has a thread of its own to read it.
"""

import json
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self, TypeVar

from halftone.core.errors import HalftoneError

Result = TypeVar("Result")

# In a pool's process, its number from 0.
RANK = "HALFTONE_POOL_RANK"
PIPE_BYTES = 1 << 20
_START = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); import halftone.core.pool as p; p.serve()"


class Pool:
    """Processes start at their first task. Without any, tasks run in `threads` threads of the caller."""

    def __init__(self, processes: int = 0, name: str = "loader", threads: int = 1) -> None:
        self.size = processes or threads
        self._threads, self._idle = ThreadPoolExecutor(self.size), queue.SimpleQueue[Callable[..., Any]]()
        workers = [_Process(name, rank) for rank in range(processes)]
        for call in [worker.call for worker in workers] or [_call_here] * threads:
            self._idle.put(call)
        self.close = weakref.finalize(self, _close, self._threads, workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """The function, its arguments and its result must be picklable."""
        return self._threads.submit(_call, self._idle, function, arguments, None)

    def fill(self, buffer: Any, function: Callable[..., Any], *arguments: Any) -> Future[None]:
        """Reads the array that `function` returns straight into `buffer`, without pickling it."""
        return self._threads.submit(_call, self._idle, function, arguments, memoryview(buffer).cast("B"))

    def map(self, function: Callable[..., Result], tasks: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
        """Results in order. Only a few tasks run ahead of the caller, which bounds the memory."""
        pending: deque[Future[Result]] = deque()
        for arguments in tasks:
            pending.append(self.submit(function, *arguments))
            if len(pending) > 2 * self.size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Process:
    def __init__(self, name: str, rank: int) -> None:
        self._name, self._rank, self._closed = name, rank, False
        self._child: Any = None

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], into: memoryview | None) -> Any:
        task = pickle.dumps((function, arguments, into is not None), pickle.HIGHEST_PROTOCOL)
        self._child = self._child or self._start()
        child: Any = self._child
        try:
            if self._closed:  # while it was starting
                raise EOFError
            pickle.dump(task, child.stdin, pickle.HIGHEST_PROTOCOL)
            child.stdin.flush()
            failed, result = pickle.load(child.stdout)
            if not failed and into is not None and child.stdout.readinto(into) != result:
                raise EOFError
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            raise self._death() from None
        if failed:
            raise result
        return result if into is None else None

    def close(self) -> None:
        self._closed = True
        if self._child:
            self._child.kill()
            self._child.wait()
            for pipe in (self._child.stdin, self._child.stdout):
                with suppress(OSError):
                    pipe.close()

    def _start(self) -> "subprocess.Popen[bytes]":
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        child = subprocess.Popen(
            [sys.executable, "-c", _START, json.dumps(list(map(str, sys.path)))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **one_thread, RANK: str(self._rank)},
            # A group of its own, so that Ctrl-C reaches only the stage, which may still need a batch.
            process_group=None if sys.platform == "win32" else 0,
        )
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # refused past the user's quota, and the default size then does
                fcntl.fcntl(child.stdout, fcntl.F_SETPIPE_SZ, PIPE_BYTES)  # type: ignore[arg-type]
        return child

    def _death(self) -> HalftoneError:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        self.close()
        code = self._child.returncode
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        return HalftoneError(
            f"{self._name} process {self._child.pid} {how}. The usual cause is that memory ran out. The same "
            "command goes on from what was saved"
        )


def _call(idle: "queue.SimpleQueue[Callable[..., Any]]", *task: Any) -> Any:
    call = idle.get()
    try:
        return call(*task)
    finally:
        idle.put(call)


def _call_here(function: Callable[..., Any], arguments: tuple[Any, ...], into: memoryview | None) -> Any:
    if into is None:
        return function(*arguments)
    into[:] = memoryview(function(*arguments)).cast("B")


def _close(threads: ThreadPoolExecutor, processes: list[_Process]) -> None:
    threads.shutdown(wait=False, cancel_futures=True)
    for process in processes:
        process.close()


def serve() -> None:
    """The main function of a pool's process."""
    # Schedulers signal every process of a job, and the stage decides when to stop.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGTTOU"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    replies, tasks = os.fdopen(os.dup(1), "wb"), queue.SimpleQueue[bytes]()
    os.dup2(2, 1)  # whatever a task prints must not land among the replies
    threading.Thread(target=_receive, args=(tasks,), daemon=True).start()
    while True:
        content = memoryview(b"")
        try:
            function, arguments, as_bytes = pickle.loads(tasks.get())
            result = function(*arguments)
            if as_bytes:
                content = memoryview(result).cast("B")
            reply = pickle.dumps((False, len(content) if as_bytes else result), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            error.add_note(traceback.format_exc())
            reply = pickle.dumps((True, error))
        try:
            replies.write(reply)
            replies.write(content)
            replies.flush()
        except OSError:
            os._exit(0)


def _receive(tasks: "queue.SimpleQueue[bytes]") -> None:
    """The pipe closes when the parent ends in any way, SIGKILL included. That ends even a running task."""
    try:
        with os.fdopen(os.dup(0), "rb") as pipe:
            while True:
                tasks.put(pickle.load(pipe))
    finally:
        os._exit(0)
