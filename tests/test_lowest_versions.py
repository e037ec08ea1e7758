"""The oldest version of each dependency that pyproject.toml allows must give right results too."""

import os
import sys
import sysconfig
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT, run

# Between them they use every dependency, and most hold a result to a known value.
NEAREST = (
    *("tests/hard", "tests/inference", "tests/data", "tests/config", "tests/formats"),
    *("tests/features", "tests/models/test_hub.py", "tests/review/test_estimates.py", "tests/project/tune"),
    *("tests/review/test_command.py", "tests/report/test_plot_stage.py", "tests/train/test_references.py"),
)
# These two run whatever their marks.
THROUGH_DVC_AND_RAY = (
    "tests/project/pipeline/test_dvc.py::test_a_week_with_ones_own_photos",
    "tests/train/launchers/test_ray.py::test_a_diverged_run_is_not_retried",
)


def users_requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [own for name, own in project["optional-dependencies"].items() if name not in ("dev", "bench")]
    return [Requirement(line) for lines in (project["dependencies"], *extras) for line in lines]


def test_every_dependency_has_a_lower_bound_and_a_tested_version_above_it():
    lines = (ROOT / "constraints.txt").read_text().lower().replace("_", "-").splitlines()
    tested = dict(line.split("==") for line in lines if not line.startswith("#"))
    for need in users_requirements():
        assert [own.operator for own in need.specifier] == [">="], need
        assert need.specifier.contains(tested[need.name]), need


@pytest.mark.slow
@pytest.mark.long
def test_the_lowest_versions_pass_the_nearest_tests(tmp_path, tiny_dinov2):
    lowest = {need.name: str(need).replace(">=", "==") for need in users_requirements()}
    run(ROOT, sys.executable, "-m", "venv", "--without-pip", tmp_path)
    # The tools for testing, and torch's gigabytes of CUDA libraries, are borrowed from this environment.
    (packages,) = tmp_path.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "bin/python"
    install, torch = (python, "-m", "pip", "install"), (lowest.pop("torch"), lowest.pop("torchvision"))
    # Pip must step the references back too, where they ask for something newer.
    run(ROOT, *install, *lowest.values(), "transformers", "statsmodels", "scikit-learn")
    run(ROOT, *install, "--no-deps", *torch)

    variables = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(ROOT / "src")}
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # a borrowed plugin may belong to a newer version
    variables["HALFTONE_TEST_BACKBONE"] = str(tiny_dinov2)
    for selection in (("-m", "not slow and not gpu", *NEAREST), THROUGH_DVC_AND_RAY):
        assert " passed" in run(ROOT, python, "-m", "pytest", "-q", *selection, env=variables).stdout
