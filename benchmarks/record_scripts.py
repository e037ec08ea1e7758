"""Runs a CIFAR-10 record script, unchanged, on Halftone's pixels, and reads its own clock.

airbench and its descendants load `cifar10/train.pt` and `cifar10/test.pt`, make one warm-up run, and end each
run with a table row whose epoch is `eval` and whose last two cells are the accuracy and the seconds.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from halftone.data.packed import PREPARED_DIR, PackedSplit


def run_script(script: Path, project: Path, rounds: int) -> list[dict[str, float]]:
    _write_tensors(project)
    runs = []
    command = [sys.executable, "-u", str(script)]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
            if "eval" in cells:
                runs.append({"top1": float(cells[-2]), "seconds": float(cells[-1])})
            if len(runs) > rounds:
                process.kill()
                break
    if len(runs) <= rounds:
        raise SystemExit(f"{script.name} printed {len(runs)} of {rounds + 1} `eval` rows")
    return runs[1:]


def _write_tensors(project: Path) -> None:
    (project / "cifar10").mkdir(exist_ok=True)
    for name in ("train", "test"):
        split = PackedSplit(project / PREPARED_DIR, name)
        content = {
            "images": torch.from_numpy(np.stack([split.pixels(row) for row in range(len(split))])),
            "labels": torch.from_numpy(split.labels),
            "classes": split.info.classes,
        }
        torch.save(content, project / f"cifar10/{name}.pt")
