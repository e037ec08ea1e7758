"""Runs one job's process, and leaves nothing of it on the card."""

import json
import math
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from benchmarks.kit.results import CUT_SHORT, DONE, FAILED, OUT_OF_MEMORY, Outcome
from benchmarks.race import MARK

# Results travel back with the kit, so they keep only the end of each job's output.
OUTPUT_CHARACTERS = 60_000
# A record script says why it ended only by its traceback.
_NO_MEMORY = re.compile(r"^[\w.]*Error: .*(out of memory|ALLOC_FAILED)", re.MULTILINE)


def run_process(command: list[str], folder: Path, environment: dict[str, str], seconds: float) -> Outcome:
    started, code = time.monotonic(), None
    with TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                code = process.wait(None if math.isinf(seconds) else seconds)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        lines = log.readlines()
    # A line without its end was cut off by the kill.
    marked = [line for line in lines if line.startswith(MARK) and line.endswith("\n")]
    figures = [json.loads(line.removeprefix(MARK)) for line in marked]
    output = "".join(line for line in lines if line.strip() and not line.startswith(MARK))
    state = CUT_SHORT if code is None else FAILED if code else DONE
    if state == FAILED and _NO_MEMORY.search("\n".join(output.splitlines()[-8:])):
        state = OUT_OF_MEMORY
    if code is not None and code < 0:
        output += f"\nKilled by {signal.Signals(-code).name}\n"
    return Outcome(state, round(time.monotonic() - started, 1), figures, output[-OUTPUT_CHARACTERS:])
