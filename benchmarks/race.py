"""Runs contenders in processes of their own, taking turns, so that a noisy machine treats them alike."""

import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.workspace import ROOT

MARK = "measured "


@dataclass
class Result:
    # From starting Python to the end of the first step.
    cold_seconds: float
    speeds: list[float] = field(default_factory=list)
    peak_mb: float = 0.0

    @property
    def speed(self) -> float:
        return statistics.median(self.speeds)

    def __str__(self) -> str:
        digits = 1 if self.speed < 100 else 0
        return f"{self.speed:,.{digits}f} ({min(self.speeds):,.{digits}f}–{max(self.speeds):,.{digits}f})"


def race(entries: dict[str, dict[str, Any]], rounds: int) -> dict[str, Result]:
    """Each entry is a `benchmarks.contenders.Entry`'s fields."""
    processes, results = {}, {}
    try:
        for name, entry in entries.items():
            started = time.perf_counter()
            processes[name] = process = spawn("benchmarks.contenders", entry)
            answer(process)
            results[name] = Result(time.perf_counter() - started)
            answer(process)  # the warm-up
        for _ in range(rounds):
            for name, process in processes.items():
                print(file=process.stdin, flush=True)
                figures = answer(process)
                results[name].speeds.append(figures["images_per_s"])
                results[name].peak_mb = figures["peak_mb"]
    finally:
        for process in processes.values():
            process.communicate()
    return results


def spawn(module: str, entry: dict[str, Any]) -> "subprocess.Popen[str]":
    paths = [str(ROOT), str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "DVC_ROOT": str(ROOT)}
    if entry["contender"].startswith("halftone") and "huge pages" not in entry.get("without", ""):
        environment["THP_MEM_ALLOC_ENABLE"] = "1"  # as the stages set it
    return subprocess.Popen(
        [sys.executable, "-m", module, json.dumps(entry, default=str)],
        cwd=Path(entry["project"]),
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def answer(process: "subprocess.Popen[str]") -> dict[str, float]:
    for line in process.stdout or ():
        if line.startswith(MARK):
            return json.loads(line.removeprefix(MARK))
    raise SystemExit(f"a contender failed: {process.args}")


def report(**figures: float) -> None:
    print(f"\n{MARK}{json.dumps(figures)}", flush=True)


def print_table(title: str, header: list[str], rows: list[list[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(
        f"\n## {title}\n", *("| " + " | ".join(map(str, line)) + " |" for line in lines), sep="\n", flush=True
    )
