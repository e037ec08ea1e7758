"""The progress display, in a real process whose stderr is a pipe or a pseudo-terminal."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from halftone.core import progress as display

PROGRAM = """
import sys, time
from halftone.core import progress as display
display.SECONDS_BETWEEN_LINES = display.SECONDS_BEFORE_BAR = 0.2
with display.progress("Quick", 3) as show:
    show(3)
with display.progress("Outer"):
    for number in display.track(range(10), "Photos [red]\\x1b"):
        time.sleep(0.1)
        if number == 8:
            print("result", flush=True)
    time.sleep(0.6)
assert not {"torch", "numpy"} & set(sys.modules)
"""


def test_a_log_gets_plain_lines_with_the_time_left():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert done.stdout == "result\n"
    assert re.search(r"^Photos \[red\]\\x1b: \d of 10, 0:00:0\d left$", done.stderr, re.MULTILINE)
    assert re.search(r"^Outer: 0:00:0\d so far$", done.stderr, re.MULTILINE)
    assert "Quick" not in done.stderr and not {"\x1b", "\r"} & set(done.stderr)


@pytest.mark.parametrize("kind", ["xterm", "dumb"])
def test_a_terminal_gets_a_bar_and_piped_output_stays_in_its_pipe(kind):
    reader, terminal = pty.openpty()
    variables = {**os.environ, "TERM": kind}
    child = subprocess.Popen(
        [sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, stderr=terminal, env=variables
    )
    os.close(terminal)
    shown = ""
    with suppress(OSError):  # how Linux says that the other end is closed
        while block := os.read(reader, 4096):
            shown += block.decode()
    os.close(reader)
    assert child.communicate()[0] == b"result\n" and child.returncode == 0
    bar = r"\[#+-+\] " if kind == "xterm" else ""
    assert re.search(rf"Photos \[red\]\\x1b: {bar}\d of 10, 0:00:0\d left", shown)
    assert "Quick" not in shown and "result" not in shown


def test_the_time_left_follows_the_recent_speed_of_resumed_work(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(display.time, "monotonic", lambda: now[0])
    show = display.Progress("Steps", 10_000, in_bytes=False, done=4000)
    now[0] = 7
    assert show.text() == "Steps: 4,000 of 10,000, 0:00:07 so far"
    now[0] = 10
    show(4100, "loss 1")
    assert show.text() == "Steps: 4,100 of 10,000, 0:09:50 left | loss 1"
    for second in range(1, 101):
        now[0] += 1
        show(4100 + 2 * second)
    assert show.text(with_bar=True) == "Steps: [########------------] 4,300 of 10,000, 0:47:30 left"
