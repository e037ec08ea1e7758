"""Runs contenders in processes of their own, taking turns, so that a noisy machine treats them alike.

All stay alive meanwhile, so this is for a CPU. On a card, benchmarks.kit runs them one after another.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import ROOT

MARK = "measured "
# Methods of benchmarks.peers.Peer.
PEERS = {
    "plain_loop": "Plain loop",
    "lightning": "Lightning",
    "expert_loop": "Expert",
    "expert_compiled": "Expert, compiled",
}


class ContenderFailed(Exception):
    pass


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
    """Each entry is a `benchmarks.contenders.Entry`'s fields. One that fails to start is left out."""
    processes, results = {}, {}
    try:
        for name, entry in entries.items():
            started = time.perf_counter()
            processes[name] = process = spawn("benchmarks.contenders", entry)
            try:
                answer(process)
                result = Result(time.perf_counter() - started)
                answer(process)  # the warm-up
                results[name] = result
            except ContenderFailed:
                print(f"\n{entry['variant']}: {name} FAILED, and is left out.", flush=True)
        for _ in range(rounds):
            for name, result in results.items():
                print(file=processes[name].stdin, flush=True)
                figures = answer(processes[name])
                result.speeds.append(figures["images_per_s"])
                result.peak_mb = figures["peak_mb"]
    finally:
        for process in processes.values():
            process.communicate()
    return results


def spawn(module: str, entry: dict[str, Any], *more_paths: Path) -> "subprocess.Popen[str]":
    paths = [*map(str, (ROOT, ROOT / "src", *more_paths)), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "DVC_ROOT": str(ROOT)}
    if entry["contender"].startswith("halftone"):  # as the stages set them
        environment["GOMP_SPINCOUNT"] = "20000"
        if "huge pages" not in entry.get("without", ""):
            environment["THP_MEM_ALLOC_ENABLE"] = "1"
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
    raise ContenderFailed(process.args)


def report(**figures: object) -> None:
    print(f"\n{MARK}{json.dumps(figures)}", flush=True)


def table_text(title: str, header: list[str], rows: list[list[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join([f"## {title}\n", *("| " + " | ".join(map(str, line)) + " |" for line in lines)])


def print_table(title: str, header: list[str], rows: list[list[object]]) -> None:
    print(f"\n{table_text(title, header, rows)}", flush=True)
