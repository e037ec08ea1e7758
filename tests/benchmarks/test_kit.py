"""The GPU kit, rehearsed with a Python that lacks pydantic and DVC."""

import json
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

from benchmarks.kit.pack import pack
from benchmarks.kit.sheets import write_batches, write_sheets
from tests.support import run

SCRIPT = """
import torch
data = torch.load("cifar10/train.pt", map_location="cpu")
assert data["images"].shape[1:] == (32, 32, 3) and len(data["labels"]) == len(data["images"])
for seconds in ("99.0", "2.5", "2.5"):
    print(f"|      |   eval  |  1.0  |  0.9  |  0.9412  |  {seconds}  |")
"""


def write_cifar(folder):
    ramp = np.linspace(0, 120, 32)[:, None, None] + np.zeros((32, 32, 3))
    random = np.random.default_rng(0)
    splits = {
        name: (
            (ramp + random.integers(0, 130, (count, 1, 1, 3))).astype(np.uint8),
            [n % 10 for n in range(count)],
        )
        for name, count in (("train", 1010), ("test", 40))
    }
    write_sheets(folder / "sheets", list("abcdefghij"), splits)
    write_batches(folder / "sheets", folder / "cifar")
    return splits


def test_contact_sheets_keep_each_image_with_its_label(tmp_path):
    images, labels = write_cifar(tmp_path)["train"]
    rows = np.fromfile(tmp_path / "cifar/data_batch_1.bin", np.uint8).reshape(-1, 3073)
    assert rows[:, 0].tolist() == labels
    np.testing.assert_allclose(rows[:, 1:].reshape(-1, 3, 32, 32), images.transpose(0, 3, 1, 2), atol=4)


@pytest.mark.slow
@pytest.mark.long
def test_the_kit_runs_in_parts_and_goes_on_after_a_failure(tmp_path):
    write_cifar(tmp_path)
    (tmp_path / "broken.py").write_text("raise SystemExit(3)")
    (tmp_path / "sound.py").write_text(SCRIPT)
    kit, version = tmp_path / "kit", "{}.{}".format(*sys.version_info)
    scripts = [tmp_path / "broken.py", tmp_path / "sound.py"]
    pack(kit, tmp_path / "cifar", scripts, version, sysconfig.get_platform().partition("-")[2])

    venv.create(tmp_path / "bare", symlinks=True)
    (site,) = (tmp_path / "bare").glob("lib/*/site-packages")
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(word in library.name.lower() for word in ("pydantic", "dvc", "halftone", "yaml")):
            (site / library.name).symlink_to(library)
    command = [tmp_path / "bare/bin/python", kit / "run.py", "--rehearse", "--out", tmp_path / "out"]

    run(tmp_path, *command, "--seconds", "0.1")
    run(tmp_path, *command, "record-broken", "record-sound", "speedrun", "--seconds", "1000")
    assert json.loads((tmp_path / "out/status.json").read_text()) == {
        "tests": "cut short",
        "record-broken": "failed with code 1",
        "record-sound": "done",
        "speedrun": "done",
    }
    assert "| 2.500 (2.500–2.500) | 94.12% |" in (tmp_path / "out/record-sound.log").read_text()
    tables = (tmp_path / "out/speedrun.log").read_text()
    assert tables.count("on Simulated card (not a GPU)") == tables.count("| Expert |") == 3
    assert "FAILED" not in tables
