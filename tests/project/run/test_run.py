"""`halftone run` and live curves, under real DVC."""

import json
import signal

import psutil
import pytest
import torch

from tests.project.pipeline.driving import change, commit, summary
from tests.support import ROOT, STATEFUL, TINY, checkpoint_steps, run, start, wait_for

pytestmark = pytest.mark.slow


def test_a_failure_lets_the_others_finish_and_the_result_is_repros(dvc_project):
    project = dvc_project
    wild = {**TINY, "epochs": 1, "optimizer": {"name": "sgd", "lr": 1e30}}
    change(
        project,
        {"variants": ["wild", "tiny", "long"], "recipes.wild": wild, "recipes.long": {**TINY, "epochs": 9}},
    )
    done = run(project, "halftone", "run", "-j", "2", check=False)
    assert done.returncode == 1 and "wild diverged" in done.stdout and "Traceback" not in done.stdout
    assert all((project / "data/scores" / name / "run.json").is_file() for name in ("tiny", "long"))
    assert not (project / "metrics/summary.json").exists()
    # The shortest training, though first in the list, had to wait for a place.
    last = {
        name: (project / f".work/logs/train@{name}.log").stat().st_mtime for name in ("wild", "tiny", "long")
    }
    assert last["wild"] > min(last["tiny"], last["long"])

    change(project, {"variants": ["tiny", "long"]})
    assert "best epoch" not in run(project, "halftone", "run", "-j", "2").stdout
    assert (
        list(summary(project)) == ["tiny", "long"] and run(project, "dvc", "status", "--quiet").stdout == ""
    )
    assert "up to date" in run(project, "halftone", "run", "-j", "2").stdout


@pytest.mark.skipif(not torch.version.cuda or torch.cuda.is_available(), reason="needs the simulated card")
@pytest.mark.long
def test_three_variants_on_two_cards_never_share_one(dvc_project, tmp_path):
    (cards := tmp_path / "cards").mkdir()
    for name in "01":
        (cards / name).touch()
    variants = ["one", "two", "three"]
    change(dvc_project, {f"recipes.{name}": {**TINY, "epochs": 2} for name in variants})
    change(dvc_project, {"variants": variants, "runtime.device": "auto", "precision": "fp16"})
    simulated = {"PYTHONPATH": str(ROOT / "tests/card"), "SIMULATED_CARDS": str(cards)}
    run(dvc_project, "halftone", "run", "-j", "3", env=simulated)
    users = [(cards / name).read_text().splitlines() for name in "01"]
    assert all(any("train.py" in user for user in own) for own in users)
    assert sorted(users[0] + users[1]) == sorted(
        f"stages/{stage}.py {name}" for stage in ("train", "evaluate") for name in variants
    )
    logs = [(dvc_project / f".work/logs/train@{name}.log").read_text() for name in variants]
    assert all("CUDA graph" in log and "warning" not in log for log in logs)


@pytest.mark.long
def test_dvc_shows_a_growing_curve_that_a_resume_leaves_unbroken(dvc_project):
    project = dvc_project
    change(project, {"recipes.tiny": STATEFUL, "epochs": 2000, "runtime.checkpoint_seconds": 0.2})
    commit(project)
    pipeline = (project / "dvc.yaml").read_bytes()

    def curve():
        said = run(project, "dvc", "plots", "diff", "--json").stdout
        plots = json.JSONDecoder().raw_decode(said[said.index("{") :])[0]
        (chart,) = plots["data"]["metrics/live/curves/tiny/metrics/tiny/val_top1.tsv"]
        return [int(point["step"]) for point in chart["content"]["data"]["values"]]

    epochs = []
    for command in (["halftone", "run", "-j", "2"], ["dvc", "exp", "run"]):
        process = start(project, *command)
        try:
            steps = 7 * (len(epochs) + 30)
            wait_for(lambda past=steps: max(checkpoint_steps(project), default=0) > past, process, 0.1)
            wait_for((project / "metrics/live/scores/tiny.json").is_file, process, 0.1)
            first, second = curve(), curve()
            assert len(epochs) < len(first) < len(second) and second == list(range(1, len(second) + 1))
            epochs = second
            if "exp" in command:
                assert "tiny.val_top1" in run(project, "dvc", "exp", "show", "--csv").stdout
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(120)
        assert all(left.status() == psutil.STATUS_ZOMBIE for left in psutil.wait_procs(family, 10)[1])
    assert "Resuming tiny" in process.log.read_text() and (project / "dvc.yaml").read_bytes() == pipeline
    assert "live" not in run(project, "git", "status", "--porcelain").stdout
