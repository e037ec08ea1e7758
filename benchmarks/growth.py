"""What 2 % more photos cost in a project made by `halftone init --data`: python -m benchmarks.growth"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.race import print_table
from halftone.project.scaffold.create import PHOTOS_DIR, create_project

PHOTO_SIZE = (500, 375)  # the commonest in ImageNet
CLASSES = 10


def add_photos(folder: Path, numbers: range) -> None:
    """Smoothed noise, which compresses about as well as a photograph. New names fall among the old."""
    for number in numbers:
        random = np.random.default_rng(number)
        path = folder / f"class {number % CLASSES}" / f"{random.bytes(6).hex()}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = Image.fromarray(random.integers(0, 256, (45, 60, 3), np.uint8))
        noise.resize(PHOTO_SIZE, Image.Resampling.BILINEAR).save(path, quality=80)


def run(project: Path, *arguments: str) -> tuple[float, float]:
    """Seconds, and peak resident megabytes."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment, start = {**os.environ, "PATH": path, "DVC_NO_ANALYTICS": "1"}, time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], cwd=project, env=environment, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    options = parser.parse_args()
    rows: list[list[object]] = []
    with tempfile.TemporaryDirectory() as scratch:
        project, remote, photos = Path(scratch, "project"), Path(scratch, "remote"), Path(scratch, "photos")
        add_photos(photos, range(options.images))
        create_project(project, photos)
        run(project, "-m", "dvc", "remote", "add", "--default", "folder", str(remote))
        for count in (options.images, options.images * 102 // 100):
            add_photos(project / PHOTOS_DIR, range(options.images, count))
            before, _ = run(project, "-m", "dvc", "repro", "download")
            seconds, peak = run(project, "stages/preprocess.py")
            after, _ = run(project, "-m", "dvc", "commit", "--force", "preprocess")
            run(project, "-m", "dvc", "push", "--with-deps", "preprocess")
            sizes = [
                f"{megabytes(folder):.0f}"
                for folder in (project / PHOTOS_DIR, project / "data/prepared", remote)
            ]
            rows.append([f"{count:,}", f"{seconds:.1f}", f"{before + after:.1f}", f"{peak:.0f}", *sizes])
    header = ["Photos", "`preprocess`, s", "DVC and `download`, s", "Peak, MB", "Photos, MB", "Prepared, MB"]
    print_table("Adding photos", [*header, "Remote, MB"], rows)


if __name__ == "__main__":
    main()
