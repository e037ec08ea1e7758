"""Packs what a machine with no network needs beside the checkout: CIFAR-10, wheels and record scripts."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.kit.sheets import write_sheets
from benchmarks.workspace import ROOT, default_cifar, prepared
from halftone.data.packed import PREPARED_DIR, PackedSplit

# For the kit and the checkout together.
MOST_MIB = 60
# The sheets take the first JPEG quality that fits.
QUALITIES = (95, 93, 90)
# The machine must have these, with what they require. They are too large to carry, or tied to its torch.
EXPECTED = (
    *("torch", "torchvision", "timm", "scipy", "rich", "requests"),
    # For the tests.
    *("pytest", "pytest-xdist", "hypothesis", "onnx", "onnxruntime", "onnxscript", "transformers"),
)
WHEELS = ("psutil", "pydantic", "ruamel.yaml")


def checkout_files(root: Path = ROOT) -> list[Path]:
    """Those that Git tracks or would add."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout
    return [root / name for name in names.split("\0") if (root / name).is_file()]


def mebibytes(paths: Iterable[Path]) -> float:
    return sum(path.stat().st_size for path in paths if path.is_file()) / 2**20


def download_wheels(folder: Path, python: str, platform: str) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", f"--dest={folder}"]
    pip += [f"--constraint={ROOT / 'constraints.txt'}", f"--python-version={python}"]
    targets = [f"--platform=manylinux{version}_{platform}" for version in ("2014", "_2_28")]
    subprocess.run([*pip, *targets, *WHEELS], check=True)


def pack(kit: Path, cifar: Path, records: list[Path], python: str, platform: str) -> str:
    """Returns what to tell the user. A kit that is too large is not written."""
    if kit.exists() and any(kit.iterdir()):
        raise SystemExit(f"{kit} is not empty; remove it or name another folder")
    if missing := [script for script in records if not script.is_file()]:
        raise SystemExit(f"{missing[0]} not found")
    splits = {name: PackedSplit(prepared(cifar) / PREPARED_DIR, name) for name in ("train", "test")}
    content = {
        name: (np.stack([split.pixels(row) for row in range(len(split))]), split.labels.tolist())
        for name, split in splits.items()
    }
    checkout = mebibytes(checkout_files())
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "records").mkdir()
        for script in records:
            shutil.copy(script, folder / "records")
        download_wheels(folder / "wheels", python, platform)
        for quality in QUALITIES:
            write_sheets(folder / "sheets", splits["train"].info.classes, content, quality)
            own = mebibytes(folder.rglob("*"))
            sizes = (
                f"The kit takes {own:.1f} MiB and the checkout {checkout:.1f}, {own + checkout:.1f} in all"
            )
            if own + checkout < MOST_MIB:
                shutil.copytree(folder, kit, dirs_exist_ok=True)
                return f"{sizes}, with CIFAR-10 at JPEG quality {quality}."
    raise SystemExit(
        f"{sizes}, and the limit is {MOST_MIB}. Nothing was written. Look for large files in `git status`"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kit.pack", description=__doc__)
    parser.add_argument("kit", type=Path, help="a new folder")
    parser.add_argument("--cifar", type=Path, default=default_cifar())
    parser.add_argument("--records", nargs="*", type=Path, default=[], help="record scripts to take along")
    parser.add_argument("--python", default="3.12", help="the other machine's version")
    parser.add_argument("--platform", default="x86_64", help="the other machine's processor")
    options = parser.parse_args()
    print(pack(**vars(options)))
    print(f"In the checkout on the other machine, run: python -m benchmarks.kit --kit {options.kit}")


if __name__ == "__main__":
    main()
