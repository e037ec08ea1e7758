"""What the GPU kit carries, and a rehearsal of all its jobs on a machine that has only what it expects."""

import io
import shutil
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from PIL import Image

from benchmarks.kit import pack
from benchmarks.kit.__main__ import TEST_FOLDERS
from benchmarks.kit.jobs import jobs
from benchmarks.kit.photos import photo
from benchmarks.kit.results import Results
from benchmarks.kit.sheets import write_batches, write_sheets
from tests.support import ROOT, run, start

SCRIPT = """
import torch
data = torch.load("cifar10/train.pt", map_location="cpu")
assert data["images"].shape[1:] == (32, 32, 3) and len(data["labels"]) == len(data["images"])
for seconds in ("99.0", "2.5", "2.5"):
    print(f"|      |   eval  |  1.0  |  0.9  |  0.9412  |  {seconds}  |")
"""
THIS_MACHINE = "{}.{}".format(*sys.version_info), sysconfig.get_platform().partition("-")[2]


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
    write_sheets(folder / "sheets", list("abcdefghij"), splits, 95)
    write_batches(folder / "sheets", folder / "cifar")
    return splits


def test_contact_sheets_keep_each_image_with_its_label(tmp_path):
    images, labels = write_cifar(tmp_path)["train"]
    rows = np.fromfile(tmp_path / "cifar/data_batch_1.bin", np.uint8).reshape(-1, 3073)
    assert rows[:, 0].tolist() == labels
    np.testing.assert_allclose(rows[:, 1:].reshape(-1, 3, 32, 32), images.transpose(0, 3, 1, 2), atol=4)


def test_synthetic_photos_are_as_dense_as_real_ones():
    """Smooth ones would decode faster, and flatter the loader."""
    files = [photo(number) for number in range(8)]
    pixels = sum(np.prod(Image.open(io.BytesIO(file)).size) for file in files)
    assert len(set(files)) == 8 and 3.5 < 8 * sum(map(len, files)) / pixels < 5


def test_the_limit_is_for_the_kit_and_the_checkout_together(tmp_path, monkeypatch):
    write_cifar(tmp_path)
    monkeypatch.setattr("benchmarks.workspace.WORK", tmp_path / "work")
    monkeypatch.setattr(pack, "download_wheels", lambda *_: None)
    monkeypatch.setattr(pack, "checkout_files", lambda: [tmp_path / "source"])

    def packed(name, room):
        with (tmp_path / "source").open("wb") as source:
            source.truncate(60 * 2**20 - room)
        return pack.pack(tmp_path / name, tmp_path / "cifar", [], *THIS_MACHINE)

    assert "quality 95" in packed("roomy", 2**20)
    assert {path.name for path in (tmp_path / "roomy").iterdir()} == {"records", "sheets"}
    assert "quality 93" in packed("tight", int(pack.mebibytes((tmp_path / "roomy").rglob("*")) * 2**20))
    with pytest.raises(SystemExit, match="the limit is 60"):
        packed("full", 1000)
    assert not (tmp_path / "full").exists()


def bare_python(folder, packages=pack.EXPECTED):
    """With the packages that the kit expects, what those require, and nothing else."""
    venv.create(folder, symlinks=True)
    (site,), seen = folder.glob("lib/*/site-packages"), set()
    wanted = [(name, "") for name in packages]
    while wanted:
        name, extra = wanted.pop()
        seen.add((name, extra))
        for top in {file.parts[0] for file in distribution(name).files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution(name).locate_file(top))
        for needed in map(Requirement, distribution(name).requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                wanted += {(needed.name, extra) for extra in ("", *needed.extras)} - seen
    return folder / "bin/python"


def fresh_copy(folder, kit):
    shutil.rmtree(folder, ignore_errors=True)
    for file in pack.checkout_files():
        (folder / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / file.relative_to(ROOT))
    shutil.copytree(kit, folder / ".work/kit")
    return folder


@pytest.mark.slow
def test_the_kits_machine_can_import_the_tests_that_it_is_given(tmp_path):
    python = bare_python(tmp_path, pack.EXPECTED + pack.WHEELS)
    options = "--collect-only", "--quiet", "-m", "gpu and not slow"
    found = run(ROOT, python, "-m", "pytest", *options, *TEST_FOLDERS, env={"PYTHONPATH": str(ROOT / "src")})
    assert "test_a_captured_student" in found.stdout


@pytest.mark.slow
@pytest.mark.long
def test_the_whole_kit_runs_from_a_fresh_copy_for_each_call(tmp_path, real_data):
    scripts = {"cifar10_speedrun.py": SCRIPT, "greedy.py": "raise RuntimeError('CUDA out of memory')"}
    for name, code in scripts.items():
        (tmp_path / name).write_text(code)
    records = [tmp_path / name for name in scripts]
    assert "quality 95" in pack.pack(tmp_path / "kit", real_data / "cifar10", records, *THIS_MACHINE)
    command = [bare_python(tmp_path / "bare"), "-m", "benchmarks.kit", "--kit", ".work/kit", "--rehearse"]

    # Three calls, and one for the second script.
    for call in range(4):
        checkout, out = fresh_copy(tmp_path / "checkout", tmp_path / "kit"), tmp_path / f"out-{call}"
        assert pack.mebibytes(checkout.rglob("*")) < 60
        more = ["--resume", tmp_path / f"out-{call - 1}"] if call else []
        process = start(checkout, *command, "--out", out, *more, env={"PYTHONPATH": ""})
        code, said = process.wait(), process.log.read_text()
        assert code == 0, said
        assert ("Every job has run" in said) == (call == 3)
    outcomes = Results.load(out).outcomes
    expected = {job.name: "done" for job in jobs(records)} | {"record/greedy": "out of memory"}
    troubles = [own.output[-3000:] for name, own in outcomes.items() if own.state != expected[name]]
    assert {name: own.state for name, own in outcomes.items()} == expected, "\n".join(troubles)

    for source in ("streamed", "synthetic", "resident"):
        (path,) = outcomes[f"photos/{source}"].values("path")
        assert path.endswith(f"captured, {source}")
    assert outcomes["finetune/halftone"].values("path")[0].startswith("captured")
    assert {own.card for name, own in outcomes.items() if name != "tests"} == {"Simulated card (not a GPU)"}
    report = Path(out, "results.md").read_text()
    assert report in said and report.count("| rehearsal |") == 3 and "not measured" not in report
    assert "| 2.500 (2.500–2.500) | 94.12% |" in report and "| record/greedy | out of memory |" in report
