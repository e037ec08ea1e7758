import json
import os
import sys
import sysconfig
import tomllib
import venv

import pytest

from halftone.core.errors import HalftoneError
from halftone.core.params import load_params
from halftone.project.init import init_project
from tests.support import ROOT, params_with, run, write_params


def test_init_refuses_a_folder_with_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(HalftoneError, match="not an empty folder"):
        init_project(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_check_prints_the_plan(dvc_project):
    assert "force-include" not in str(tomllib.loads((dvc_project / "pyproject.toml").read_text()))
    shown = run(dvc_project, "halftone", "check").stdout
    assert "device: cpu" in shown and "name: one_cycle" in shown and "at most 101 images" in shown


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_makes_a_working_project(tmp_path, source):
    if source == "wheel":
        run(tmp_path, sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{ROOT.as_uri()}"
    # The libraries are borrowed, without the editable Halftone beside them: torch alone is gigabytes.
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    python = tmp_path / "env/bin/python"
    run(tmp_path, sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    no_identity = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    environment = {"PATH": f"{python.parent}{os.pathsep}{os.defpath}", **no_identity}

    run(tmp_path, python.with_name("halftone"), "init", "demo", env=environment)
    demo = tmp_path / "demo"
    assert run(demo, "git", "status", "--porcelain").stdout == ""
    assert not (demo / "dvc.lock").exists() and not (demo / "metrics").exists()
    write_params(
        demo, params_with({"variants": ["speedrun"], "limit": 600}, load_params(demo / "params.yaml"))
    )
    run(demo, python, "-m", "dvc", "repro", env=environment)
    assert json.loads((demo / "metrics/summary.json").read_text())["speedrun"]["top1"] > 0.3
