"""Time and peak memory of `preprocess` on a folder of photo-sized JPEGs, and on ten times as many.

python benchmarks/preprocess_scaling.py [--images 200] [--storage jpeg]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

STAGES = Path(__file__).resolve().parents[1] / "stages"
PHOTO_SIZE = (500, 375)  # the commonest in ImageNet
CLASSES = 10


def add_photos(folder: Path, numbers: range) -> None:
    """Smoothed noise, which compresses about as well as a photograph."""
    for number in numbers:
        noise = np.random.default_rng(number).integers(0, 256, (60, 80, 3), np.uint8)
        path = folder / f"class {number % CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise).resize(PHOTO_SIZE, Image.Resampling.BILINEAR).save(path, quality=90)


def run_stage(name: str, project: Path) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of processor time, and peak resident megabytes."""
    environment = {**os.environ, "DVC_ROOT": str(project)}
    start = time.perf_counter()
    stage = subprocess.Popen(
        [sys.executable, STAGES / f"{name}.py"], cwd=project, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(stage.pid, 0)
    if status:
        sys.exit(f"{name} failed")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=200, help="in the smaller folder")
    parser.add_argument("--storage", choices=["jpeg", "raw"], default="jpeg")
    options = parser.parse_args()
    rows = ["| Images | Seconds | CPU seconds | Peak memory, MB | Packed, MB |", "|---|---|---|---|---|"]
    with tempfile.TemporaryDirectory() as scratch:
        photos, project = Path(scratch, "photos"), Path(scratch, "project")
        project.mkdir()
        params = {"dataset": str(photos), "data": {"storage": options.storage}}
        (project / "params.yaml").write_text(json.dumps(params))
        for numbers in (range(options.images), range(options.images, 10 * options.images)):
            add_photos(photos, numbers)
            run_stage("download", project)
            seconds, cpu_seconds, peak = run_stage("preprocess", project)
            packed = sum(path.stat().st_size for path in (project / "data/prepared").iterdir()) / 1e6
            rows.append(
                f"| {numbers.stop:,} | {seconds:.1f} | {cpu_seconds:.1f} | {peak:.0f} | {packed:,.0f} |"
            )
    print("\n".join(rows))


if __name__ == "__main__":
    main()
