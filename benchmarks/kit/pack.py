"""Packs the GPU kit: the source, CIFAR-10, the wheels that a machine with only torch lacks, and run.py."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.kit.sheets import write_sheets
from benchmarks.workspace import ROOT, default_cifar, prepared
from halftone.formats.packed import PREPARED_DIR, PackedSplit

MOST_MIB = 60
SOURCE = (
    "benchmarks",
    "data/sample",
    "data/sources",
    "src",
    "stages",
    "tests",
    "pyproject.toml",
)
WHEELS = (
    *("charset-normalizer", "filelock", "hypothesis", "psutil", "pydantic", "pytest", "pytest-xdist"),
    *("pyyaml", "ruamel.yaml", "safetensors"),
)


def pack(kit: Path, cifar: Path, records: list[Path], python: str, platform: str) -> float:
    """Returns the kit's size in MiB."""
    if kit.exists() and any(kit.iterdir()):
        raise SystemExit(f"{kit} is not empty, and may hold results; remove it or name another folder")
    (kit / "records").mkdir(parents=True)
    for script in records:
        shutil.copy(script, kit / "records")
    for name in SOURCE:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, kit / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, kit)
    shutil.copy(Path(__file__).with_name("run.py"), kit)

    splits = {name: PackedSplit(prepared(cifar) / PREPARED_DIR, name) for name in ("train", "test")}
    content = {
        name: (np.stack([split.pixels(row) for row in range(len(split))]), split.labels.tolist())
        for name, split in splits.items()
    }
    write_sheets(kit / "sheets", splits["train"].info.classes, content)

    pip = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--quiet",
        "--only-binary=:all:",
        f"--dest={kit / 'wheels'}",
    ]
    targets = [f"--platform=manylinux{version}_{platform}" for version in ("2014", "_2_28")]
    subprocess.run([*pip, f"--python-version={python}", *targets, *WHEELS], check=True)
    return sum(path.stat().st_size for path in kit.rglob("*") if path.is_file()) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kit.pack", description=__doc__)
    parser.add_argument("kit", type=Path, help="a new folder")
    parser.add_argument("--cifar", type=Path, default=default_cifar())
    parser.add_argument("--records", nargs="*", type=Path, default=[], help="record scripts to take along")
    parser.add_argument("--python", default="3.12", help="the other machine's version")
    parser.add_argument("--platform", default="x86_64", help="the other machine's processor")
    options = parser.parse_args()
    size = pack(**vars(options))
    if size > MOST_MIB:
        raise SystemExit(f"{options.kit} takes {size:.1f} MiB, which is over the limit of {MOST_MIB}")
    print(f"Packed {size:.1f} MiB. On the other machine, run: python {options.kit / 'run.py'}")


if __name__ == "__main__":
    main()
