"""The CPU time of `dvc repro` after one corrected label, on a project of 200 real photos.

The project is made by `halftone init --data` and keeps its default settings. The unit is the CPU time of
`python -c "import torch, timm"`, so that the figure carries over between machines.
"""

import argparse
import csv
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.real_photos import location
from benchmarks.workspace import WORK

PHOTOS_A_CLASS = 40
# As in a user's shell: stages call `python`, and libraries choose their own number of threads.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
ENVIRONMENT["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def cpu_seconds(*command: str | Path, folder: Path = Path()) -> float:
    """User and system time, of the command and all its processes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, env=ENVIRONMENT, check=True, stdout=sys.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def make_project(project: Path) -> None:
    photos = project.with_name("photos")
    for folder in sorted(path for path in location("flowers").iterdir() if path.is_dir()):
        (photos / folder.name).mkdir(parents=True, exist_ok=True)
        for file in sorted(folder.iterdir())[:PHOTOS_A_CLASS]:
            shutil.copy(file, photos / folder.name)
    cpu_seconds("halftone", "init", project, "--data", photos)


def correct_a_label(project: Path, draw: random.Random) -> str:
    """Moves one photo, of any split, to another class. Returns the split."""
    with (project / "metrics/audit/files.csv").open() as file:
        rows = list(csv.DictReader(file))
    photo = draw.choice(rows)
    label = draw.choice(sorted({row["label"] for row in rows} - {photo["label"]}))
    (project / "corrections.csv").write_text(f"file,label\n{photo['file']},{label}\n")
    return photo["split"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rerun", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="each corrects another photo")
    parser.add_argument("--project", type=Path, default=WORK / "rerun/project", help="made unless it exists")
    options = parser.parse_args()
    project, draw, ratios = options.project.resolve(), random.Random(0), []
    if not project.exists():
        make_project(project)
    (project / "corrections.csv").write_text("file,label\n")
    cpu_seconds("dvc", "repro", folder=project)
    print("| Corrected photo | `dvc repro`, CPU s | `import torch, timm`, CPU s | Ratio |\n|---|--:|--:|--:|")
    for _ in range(options.rounds):
        split = correct_a_label(project, draw)
        # Without the run cache, or a second use of the project would find every result there.
        rerun = cpu_seconds("dvc", "repro", "--no-run-cache", folder=project)
        unit = cpu_seconds("python", "-c", "import torch, timm")
        ratios.append(rerun / unit)
        print(f"| {split} | {rerun:.1f} | {unit:.2f} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nMedian {statistics.median(ratios):.2f}, highest {max(ratios):.2f}")


if __name__ == "__main__":
    main()
