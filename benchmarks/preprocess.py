"""What `preprocess` costs on 12-megapixel JPEGs, against another commit: python -m benchmarks.preprocess"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import ExifTags, Image

from benchmarks.race import print_table
from halftone.core.params import load_params, yaml_text

ROOT = Path(__file__).resolve().parents[1]
SIZE = (4000, 3000)
# The stage's start is measured on so many small images, and taken off.
FEW = 12


def write_photos(folder: Path, count: int, size: tuple[int, int]) -> None:
    """Detail at every scale and a sensor's grain, which makes 3 MB as in a phone. A quarter are turned."""
    random = np.random.default_rng(0)

    def noise(cells: int, scaled: tuple[int, int]) -> Image.Image:
        return Image.fromarray(random.integers(0, 256, (cells * 3 // 4, cells, 3), np.uint8)).resize(scaled)

    fine = np.asarray(Image.blend(noise(400, size), noise(1500, size), 0.35))
    detail = Image.fromarray((fine + random.normal(0, 15, (*size[::-1], 1))).clip(0, 255).astype(np.uint8))
    for number in range(count):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = 1 if number % 4 else 6
        path = folder / "ab"[number % 2] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        scene = Image.blend(noise(8, (400, 300)), noise(60, (400, 300)), 0.35)
        Image.blend(scene.resize(size, Image.Resampling.BILINEAR), detail, 0.2).save(
            path, quality=92, exif=exif
        )


def stage(project: Path, name: str) -> tuple[float, float]:
    """CPU seconds, with those of its processes, and seconds by the clock."""
    start = time.perf_counter()
    command = [sys.executable, f"stages/{name}.py"]
    process = subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    said = process.stdout.read() if process.stdout else b""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(said.decode())
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start


def preprocess(project: Path, photos: Path, storage: str) -> tuple[float, float]:
    """With nothing kept from an earlier run."""
    params = load_params(project / "params.yaml")
    params |= {"dataset": str(photos), "limit": None, "data": {"storage": storage}}
    (project / "params.yaml").write_text(yaml_text(params))
    shutil.rmtree(project / ".work/decoded", ignore_errors=True)
    shutil.rmtree(project / ".work/pixels", ignore_errors=True)
    stage(project, "download")
    return stage(project, "preprocess")


def image_ids(project: Path) -> dict[str, str]:
    lists = [json.loads(path.read_bytes()) for path in project.glob("data/prepared/*.files.json")]
    return {name: own for files in lists for name, own in zip(files["names"], files["ids"], strict=True)}


def check_out(commit: str | None, folder: Path) -> Path:
    """The code of a commit, or else of the working tree."""
    folder.mkdir()
    if commit:
        command = ["git", "archive", commit, "src", "stages", "params.yaml"]
        archive = folder.with_suffix(".tar")
        archive.write_bytes(subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout)
        shutil.unpack_archive(archive, folder)
    else:
        shutil.copytree(ROOT / "src", folder / "src")
        shutil.copytree(ROOT / "stages", folder / "stages")
        shutil.copy(ROOT / "params.yaml", folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="a9dad4f")
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--storage", nargs="+", default=["auto", "jpeg"])
    options = parser.parse_args()
    rows: list[list[object]] = []
    with tempfile.TemporaryDirectory() as scratch:
        write_photos(photos := Path(scratch, "photos"), options.images, SIZE)
        write_photos(few := Path(scratch, "few"), FEW, (120, 90))
        projects = [check_out(options.against, Path(scratch, "old")), check_out(None, Path(scratch, "new"))]
        starts = [np.min([preprocess(project, few, "auto") for _ in range(2)], 0) for project in projects]
        for storage in options.storage:
            # In turns, so that both meet the same load on the machine.
            runs = [[preprocess(one, photos, storage) for one in projects] for _ in range(options.repeats)]
            if image_ids(projects[0]) != image_ids(projects[1]):
                sys.exit("the two commits give the images different ids")
            each = 1000 * (np.array(runs) - starts) / options.images
            for column, measure in enumerate(("CPU", "clock")):
                old, new = (median(each[:, side, column]) for side in (0, 1))
                rows.append([storage, measure, f"{old:.0f}", f"{new:.0f}", f"{new / old:.2f}"])
    header = ["`data.storage`", "Time", f"{options.against}, ms a photo", "Working tree, ms", "Ratio"]
    print_table("Preprocessing 12-megapixel JPEGs", header, rows)


if __name__ == "__main__":
    main()
