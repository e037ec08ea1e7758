"""Changes that leave params.yaml and the data as they were, and still need a run."""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from halftone.cli import app
from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.models.provenance import PINS_FILE, SOURCES_FILE, Pins, Sources
from halftone.project.plan.plans import LivePlan
from halftone.project.plan.provenance import record_sources
from tests.review.project import commit, recipe, set_params, train
from tests.support import ROOT, run

NETWORK = Path("custom/net.py")


def plan():
    record_sources([LivePlan(load_params()).run(RunName("small"))])


def plot():
    dependency = {"path": SOURCES_FILE.as_posix(), "md5": hashlib.md5(SOURCES_FILE.read_bytes()).hexdigest()}
    Path("dvc.lock").write_text(yaml.safe_dump({"stages": {"plot": {"deps": [dependency]}}}))


def review(*sides):
    return CliRunner().invoke(app, ["review", *sides, "--md", "--fail-on", "stale"], catch_exceptions=False)


@pytest.fixture(autouse=True)
def baseline(project):
    NETWORK.parent.mkdir()
    NETWORK.write_text("WIDTH = 8\n")
    Path("custom/start.pt").write_text("weights")
    Path("custom/start.pt.dvc").write_text("outs: [{md5: a, path: start.pt}]\n")
    Path(".gitignore").write_text("*.pt\n.work\n")
    Path("dvc.yaml").write_text(f"stages: {{plot: {{deps: [{SOURCES_FILE.as_posix()}]}}}}\n")
    own = {
        "network": {"name": "custom", "factory": "custom.net:make"},
        "init": {"start_from": "custom/start.pt"},
    }
    set_params(variants=["small"], recipes={"small": recipe() | own})
    plan()
    train()
    plot()
    commit()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: NETWORK.write_text("# Eight will do.\nWIDTH = (8)\n"), None),
        (lambda: Path("notes.py").write_text("A = 1\n"), None),
        (lambda: (NETWORK.write_text("WIDTH = 9\n"), plan(), plot()), None),
        (lambda: NETWORK.write_text("WIDTH = 9\n"), "custom/net.py changed since it was trained"),
        (lambda: NETWORK.write_text("WIDTH =\n"), "custom/net.py changed"),
        (NETWORK.unlink, "custom/net.py changed"),
        (lambda: Path("custom/start.pt.dvc").write_text("outs: []\n"), "custom/start.pt.dvc changed"),
        (lambda: (NETWORK.write_text("WIDTH = 9\n"), plan()), "has not run to its end"),
        (SOURCES_FILE.unlink, "metrics/sources.json is missing"),
    ],
)
def test_an_edit_that_was_not_run_to_the_end_is_stale(change, reason):
    change()
    in_workspace = review()
    commit()
    for done in (in_workspace, review("HEAD~1", "HEAD")):
        assert done.exit_code == bool(reason) and (reason or "the same model") in done.stdout


def test_a_moved_pin_is_shown_and_needs_a_run():
    def pin(commit):
        Pins(commits={"lab/dino": commit}).save(PINS_FILE)

    pin("a" * 40)
    Sources(files={}, commits={"lab/dino": "a" * 40}).save(SOURCES_FILE)
    plot()
    commit()
    assert review().exit_code == 0
    pin("b" * 40)
    done = review()
    assert done.exit_code == 1 and "metrics/backbones.json changed" in done.stdout
    assert f"| commit of lab/dino | {'a' * 40} | {'b' * 40} |" in done.stdout


@pytest.mark.parametrize("project", ["", "vision"], indirect=True)
def test_data_that_git_tracks_is_held_to_what_dvc_last_saw(project):
    from dvc.repo import Repo

    inputs = {"download": Path("photos/a.png"), "preprocess": Path("data/pinned/splits.json")}
    for file in inputs.values():
        file.parent.mkdir(parents=True)
        file.write_text("first")
    stages = {name: {"cmd": "true", "deps": [file.parent.as_posix()]} for name, file in inputs.items()}
    Path("dvc.yaml").write_text(yaml.safe_dump({"stages": stages}))
    for file in (Path("dvc.lock"), Path("custom/start.pt.dvc"), SOURCES_FILE):
        file.unlink()
    with Repo.init(subdir=project.name == "vision") as repo:
        repo.commit(force=True)
    for name, reason in (
        ("", "the same model"),
        ("preprocess", "data/pinned has"),
        ("download", "the data has"),
    ):
        if name:
            inputs[name].write_text("second")
        commit()
        done = review("HEAD", "HEAD")
        assert done.exit_code == bool(name) and reason in done.stdout


def test_a_projects_own_code_counts_where_it_decides_a_score():
    shutil.copytree(ROOT / "src", "src")
    code = "from tests.review.test_never_run import plan; plan()"
    run(Path(), sys.executable, "-c", code, env={"PYTHONPATH": f"src{os.pathsep}{ROOT}"})
    files = json.loads(SOURCES_FILE.read_bytes())["files"]
    assert {"src/halftone/train/step.py", "src/halftone/models/families/custom.py"} <= files.keys()
    assert not {"src/halftone/models/families/vgg.py", "src/halftone/review/verdict.py"} & files.keys()
