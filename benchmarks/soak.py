"""Kills a training run at random moments, and checks that it ends with an unbroken run's bytes.

python -m benchmarks.soak [--kills 50]
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter

from benchmarks.workspace import ROOT, prepared, stage

VARIANT = "speedrun"
LONGEST_WAIT = 0.25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills = parser.parse_args().kills
    changes = {
        "preset": "quick",
        "precision": "fp16",
        "limit": 400,
        "epochs": kills,
        "batch_size": 20,
        "width": 0.125,
    }
    changes |= {"data.val_fraction": 0.1, "runtime.checkpoint_seconds": 0, "runtime.deterministic": True}
    project = prepared(ROOT / "data/sources/sample.yaml", changes)
    shutil.rmtree(project / ".work", ignore_errors=True)
    weights = project / "models" / VARIANT / "model.safetensors"
    options = {"cwd": project, "env": {**os.environ, "DVC_ROOT": str(project)}, "stdout": subprocess.DEVNULL}

    def newest() -> str:
        return max((path.name for path in project.glob(".work/runs/*/checkpoints/step-*")), default="")

    subprocess.run(stage("train", VARIANT), check=True, **options)
    unbroken = weights.read_bytes()
    weights.unlink()
    chance, counts = random.Random(0), Counter[str]()
    for _ in range(kills):
        before = newest()
        process = subprocess.Popen(stage("train", VARIANT), stderr=subprocess.DEVNULL, **options)
        while newest() <= before and process.poll() is None:
            time.sleep(0.01)
        time.sleep(chance.uniform(0, LONGEST_WAIT))
        ending = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        process.send_signal(ending)
        if process.wait() not in (-ending, 128 + ending):
            raise SystemExit(
                f"the run ended by itself with code {process.returncode} after {counts.total()} kills"
            )
        counts[ending.name] += 1
        counts["during a checkpoint write"] += any(project.glob(".work/runs/*/checkpoints/.*"))
    print(f"{kills} kills: {dict(counts)}; the last left {newest()}")
    subprocess.run(stage("train", VARIANT), check=True, **options)
    if weights.read_bytes() != unbroken:
        raise SystemExit("the weights DIFFER from the unbroken run's")
    print("The weights are byte-identical to the unbroken run's.")


if __name__ == "__main__":
    main()
