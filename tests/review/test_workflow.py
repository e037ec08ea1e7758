"""The pull request workflow's own shell, run on a shallow clone of a merge as GitHub would make it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.review.project import commit, cripple_small, git, set_params, train

ROOT = Path(__file__).parents[2]
WORKFLOW = ROOT / ".github/workflows/review.yml"


def steps():
    return [step for job in yaml.safe_load(WORKFLOW.read_text())["jobs"].values() for step in job["steps"]]


def run_step(name, checkout, scratch, **variables):
    (script,) = (step["run"] for step in steps() if step.get("id") == name)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "src"),
        "PROJECT_DIR": ".",
        "RUNNER_TEMP": str(scratch),
        "GITHUB_STEP_SUMMARY": str(scratch / "summary.md"),
        "GITHUB_OUTPUT": str(scratch / "output"),
    }
    command = ["bash", "-ec", script]
    return subprocess.run(command, cwd=checkout, env=environment | variables, capture_output=True, text=True)


def test_no_expression_is_pasted_into_a_shell():
    scripts = [step["run"] for step in steps() if "run" in step]
    assert scripts
    assert not any("${{" in script for script in scripts)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="no actionlint on PATH")
def test_actionlint_finds_nothing():
    linted = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True, check=False)
    assert linted.returncode == 0, linted.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "status", "expected"),
    [
        (train, 0, "| equivalent |"),
        (cripple_small, 1, "| worse |"),
        (lambda: (set_params(limit=300), train()), 1, "different test sets"),
        (lambda: set_params(precision="fp16"), 1, "--fail-on stale: failed for small, big"),
    ],
)
@pytest.mark.parametrize("project", ["vision"], indirect=True)
def test_the_comment_is_written_and_the_gate_decides(project, tmp_path, change, status, expected):
    subprocess.run([sys.executable, "-m", "dvc", "init", "--quiet", "--subdir"], check=True)
    with Path(".dvc/config").open("a") as config:
        config.write("[core]\n    check_update = false\n    analytics = false\n")
    Path("dvc.yaml").write_text("metrics: [metrics/summary.json]\n")
    Path("metrics/summary.json").write_text('{"small": {"top1": 0.75}}')
    commit()
    git("switch", "--quiet", "--create", "proposal")
    change()
    Path("metrics/summary.json").write_text('{"small": {"top1": 0.5}}')
    commit()
    git("switch", "--quiet", "main")
    git("merge", "--quiet", "--no-ff", "--message", "Merge", "proposal")
    git("clone", "--quiet", "--depth=2", project.parent.as_uri(), tmp_path / "checkout")

    finished = run_step("compare", tmp_path / "checkout", tmp_path, PROJECT_DIR="vision")
    comment = (tmp_path / "review.md").read_text()
    assert finished.returncode == status, comment
    assert expected in comment
    assert "small.top1" in comment
    assert "-0.25" in comment
    assert (tmp_path / "summary.md").read_text() == comment
    assert (tmp_path / "output").read_text() == "written=true\n"


@pytest.mark.parametrize(("file", "status"), [("notes.md", 0), ("params.yaml", 1)])
def test_without_any_results_only_a_change_that_needs_no_run_passes(project, tmp_path, file, status):
    shutil.rmtree("metrics")
    commit()
    Path(file).write_text("epochs: 3\n")
    commit()
    assert run_step("compare", project, tmp_path).returncode == status
    assert ("has not been run" in (tmp_path / "review.md").read_text()) == bool(status)


def test_a_small_project_is_told_to_name_halftones_source(tmp_path):
    done = run_step("install", tmp_path, tmp_path, HALFTONE_SOURCE="")
    assert done.returncode == 1 and "gh variable set HALFTONE_SOURCE" in done.stdout


@pytest.mark.slow
@pytest.mark.long
def test_a_small_project_is_reviewed_by_what_the_workflow_installs(project, tmp_path):
    cripple_small()
    commit()
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "runner"], check=True)
    runner = {"PATH": f"{tmp_path / 'runner/bin'}{os.pathsep}{os.defpath}", "PYTHONPATH": ""}
    installed = run_step("install", project, tmp_path, HALFTONE_SOURCE=str(ROOT), **runner)
    assert installed.returncode == 0, installed.stderr
    assert not list(tmp_path.glob("runner/lib/*/site-packages/torch*"))
    assert run_step("compare", project, tmp_path, **runner).returncode == 1
    assert "| worse |" in (tmp_path / "review.md").read_text()


@pytest.mark.parametrize(
    ("own", "call"), [("", "issues/7/comments"), ("11\n12", "PATCH repos/a/b/issues/comments/12")]
)
def test_only_the_workflows_own_comment_is_replaced(tmp_path, own, call):
    (script,) = (step["run"] for step in steps() if "GH_TOKEN" in step.get("env", {}))
    (tmp_path / "review.md").write_text("Verdicts\n")
    stand_in = 'gh() { if [ "$2" = --paginate ]; then printf %s "$OWN"; else echo "$*"; fi; }\n'
    environment = os.environ | {"OWN": own, "NUMBER": "7", "GH_REPO": "a/b"}
    called = subprocess.check_output(
        ["bash", "-ec", stand_in + script], cwd=tmp_path, env=environment, text=True
    )
    assert called.endswith(f"{call} --field body=@comment.md\n") and ("PATCH" in called) == bool(own)
    assert (tmp_path / "comment.md").read_text() == "<!-- halftone-review -->\nVerdicts\n"
