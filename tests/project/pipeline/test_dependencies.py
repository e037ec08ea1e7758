"""A stage is keyed on all the code that it runs, and on nothing but its part of the plan."""

import re
import sys
from pathlib import Path

import pytest
import torch

from halftone.core.errors import HalftoneError
from halftone.core.outputs import OUTPUTS, check_writable
from halftone.core.params import load_params
from halftone.models.model_card import FOLDER_ENTRIES
from halftone.project.plan.checks import checked_runs
from halftone.project.plan.code_digest import file_digest, imported_files
from halftone.project.plan.stages import STAGES as PLANNED
from tests.support import ROOT, run, small, write_params

STAGES = {name: stage.get("do", stage) for name, stage in load_params(ROOT / "dvc.yaml")["stages"].items()}
LIST_IMPORTS = """
import importlib, sys
from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.project.plan.plans import LivePlan
from halftone.project.plan.stages import call_stage
plan, stage = LivePlan(load_params()), sys.argv[1]
# Forget what planning itself imported.
def own():
    return [n for n in sys.modules if n.startswith("halftone.") and n.split(".")[1] not in ("config", "core")]
for name in own():
    del sys.modules[name]
call_stage(stage, plan, *map(RunName, sys.argv[2:]))
print("torch" in sys.modules, *(sys.modules[name].__file__ for name in own()))
"""


@pytest.mark.slow
def test_each_stages_digest_covers_what_it_really_imports(tmp_path):
    write_params(tmp_path, small({"runtime.profile": True}))
    for name in PLANNED:
        arguments = ["tiny"] * (name in ("train", "evaluate"))
        output = run(tmp_path, sys.executable, "-c", LIST_IMPORTS, name, *arguments).stdout
        uses_torch, *files = output.splitlines()[-1].split()
        imported = {path for path in map(Path, files) if path.stat().st_size}
        covered = {
            *imported_files(PLANNED[name].module),
            *imported_files("halftone.models.families.speedrun"),
        }
        assert imported and sorted(imported - covered) == [], name
        assert (uses_torch == "True") == (name in ("train", "evaluate", "profile"))


def test_the_plan_stops_at_an_unusable_gpu_and_imports_torch_only_for_one(tmp_path, monkeypatch):
    if torch.accelerator.is_available():
        pytest.skip("this machine's GPU is usable")
    write_params(tmp_path, params := small({"runtime.device": "auto"}))
    script = "import sys; from halftone.project.plan.main import main; main(); print('torch' in sys.modules)"
    assert run(tmp_path, sys.executable, "-c", script, env={"PATH": ""}).stdout.split()[-1] == "False"
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla T4 (UUID: GPU-1)'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(HalftoneError, match="has Tesla T4, but PyTorch cannot use it"):
        checked_runs(params)


def test_training_is_not_keyed_on_reading_data_reports_or_a_network():
    packages = {file.parent.name for file in imported_files("halftone.train.main")}
    assert "train" in packages and not packages & {"readers", "sources", "report", "review", "cli", "plan"}
    assert "vgg.py" not in {file.name for file in imported_files("halftone.train.main")}


def test_only_the_plan_stage_reads_parameters():
    assert [name for name, stage in STAGES.items() if "params" in stage] == ["plan"]
    for name in PLANNED:
        users = [f.name for f in imported_files(PLANNED[name].module) if "load_params(" in f.read_text()]
        assert set(users) <= {"params.py"}


def test_the_guarded_outputs_are_those_of_the_pipeline():
    declared = {
        re.sub(r"\$[^/]*", "*", output if isinstance(output, str) else next(iter(output)))
        for stage in STAGES.values()
        for output in stage["outs"] + stage.get("metrics", [])
        if "{'cache': False, 'persist': True}" not in str(output)
    }
    assert declared == set(OUTPUTS)
    assert {f"models/*/{name}" for name in FOLDER_ENTRIES} == {out for out in OUTPUTS if "models" in out}


def test_commands_may_write_beside_an_output_and_never_into_one(tmp_path):
    (tmp_path / "dvc.yaml").touch()
    for name in ("models/answers.csv", "models/tiny/tiny.onnx", "metrics/plots/grid.png"):
        check_writable(tmp_path / name, "--csv")
    for name in ("models/tiny/model.json", "models/a/code/b.csv", "metrics/plots/curves.png", "data/plans/a"):
        with pytest.raises(HalftoneError, match="would be lost"):
            check_writable(tmp_path / name, "--csv")


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ('"""Words."""\n# More.\ndef f(x):\n    """Words."""\n\n    return (\n x + 1, \'a\')\n', True),
        ('def f(x):\n    return x + 2, "a"\n', False),
        ('def f(x):\n    return x + 1.0, "a"\n', False),
        ('def f(x):\n    return x + True, "a"\n', False),
        ('def f(x):\n    return x + 1, "a "\n', False),
        ('def f(x=None):\n    return x + 1, "a"\n', False),
    ],
)
def test_a_digest_follows_meaning(tmp_path, other, same):
    (tmp_path / "a.py").write_text('def f(x):\n    return x + 1, "a"\n')
    (tmp_path / "b.py").write_text(other)
    assert (file_digest(tmp_path / "a.py") == file_digest(tmp_path / "b.py")) == same


def test_the_package_files_that_digests_pass_over_are_empty():
    filled = {path for path in (ROOT / "src").rglob("__init__.py") if path.stat().st_size}
    assert filled - {ROOT / "src/halftone/cli/__init__.py"} <= set(imported_files("halftone.core.errors"))
