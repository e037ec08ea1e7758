"""DVC does not follow imports, so each stage must declare the code that it runs."""

import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from halftone.project.init import TEMPLATE
from halftone.training.job import TRAINING_CODE
from tests.support import ROOT, run, small, write_params

STAGES = {
    name: stage.get("do", stage)
    for name, stage in yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"].items()
}
LIST_IMPORTS = """
import runpy, sys
sys.argv[:1] = []
sys.path[0] = sys.argv[0].rpartition("/")[0]
runpy.run_path(sys.argv[0], run_name="__main__")
print("torch" in sys.modules, *(m.__file__ for name, m in sys.modules.items() if "halftone" in name))
"""


def code_of(stage):
    return [Path(dependency) for dependency in STAGES[stage]["deps"] if dependency.startswith("src/")]


def test_each_stage_imports_only_what_it_declares(tmp_path):
    (tmp_path / "custom").mkdir()
    write_params(tmp_path, small({"runtime.profile": True}))
    for name in ("plan", "download", "preprocess", "train", "evaluate", "profile", "plot"):
        _, script, *arguments = STAGES[name]["cmd"].replace("${item}", "tiny").split()
        assert {script, "stages/_bootstrap.py"} <= set(STAGES[name]["deps"])
        output = run(tmp_path, sys.executable, "-c", LIST_IMPORTS, ROOT / script, *arguments).stdout
        uses_torch, *files = output.splitlines()[-1].split()
        imported = [Path(file).relative_to(ROOT) for file in files if Path(file).stat().st_size]
        # The run's plan holds the hash of its own network's file.
        declared = [*code_of(name), Path("src/halftone/networks/speedrun.py")]
        assert (
            imported and [f for f in imported if not any(f.is_relative_to(path) for path in declared)] == []
        ), name
        assert (uses_torch == "True") == (name in ("train", "evaluate", "profile"))


@pytest.mark.parametrize("stage", ["train", "evaluate"])
def test_extra_runs_declare_the_same_code(stage):
    assert code_of(stage) == code_of(f"{stage}_seed") == code_of(f"{stage}_precision")


def test_checkpoints_are_keyed_by_the_code_that_dvc_watches():
    assert sorted(code_of("train")) == sorted(Path("src/halftone", entry) for entry in TRAINING_CODE)


def test_package_files_are_empty():
    assert [path for path in (ROOT / "src").rglob("__init__.py") if path.stat().st_size] == []


def test_the_wheel_carries_what_init_copies():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert wheel["force-include"] == {name: f"halftone_template/{name}" for name in TEMPLATE}
