"""The pipeline under real DVC."""

import html
import json
import os
import re
import signal

import psutil
import pytest
from PIL import Image

from benchmarks.workspace import copy_checkout
from halftone.project.scaffold.create import create_project
from tests.project.pipeline.driving import append, change, commit, stages_run, summary, trained
from tests.support import ROOT, STATEFUL, checkpoint_steps, run, start, wait_for, weights_bytes


def is_stale(project, side):
    done = run(project, "halftone", "review", "HEAD", side, "--fail-on", "stale", check=False)
    assert not done.returncode or "has changed since" in done.stdout, done.stdout
    return bool(done.returncode)


def test_the_daily_workflow(dvc_project):
    project = dvc_project
    expected = ["plan", "download", "preprocess", "features", "audit", "train@tiny", "evaluate@tiny"]
    expected += ["teach", "profile", "plot"]
    assert sorted(stages_run(project, "repro")) == sorted(expected)
    released = {"top1", "loss", "images_per_s", "peak_memory_mb"}
    assert set(summary(project)["tiny"]) == released | {"val_top1", "balanced_top1", "size_mb"}
    fp32 = weights_bytes(project / "models/tiny")
    commit(project)
    change(project, {"runtime.log_every": 3, "runtime.checkpoint_seconds": 7})
    assert stages_run(project, "repro") == ["plan"]
    assert run(project, "dvc", "status", "--quiet").returncode == 0

    assert stages_run(project, "exp", "run", "-S", "precision=fp16").count("train@tiny") == 1
    table = run(project, "dvc", "metrics", "diff", "--md").stdout.strip().splitlines()
    assert len(table) <= 8 and re.search(r"HEAD +\| workspace +\| Change", table[0])
    assert any("tiny.images_per_s" in row for row in table)
    run(project, "dvc", "plots", "diff")
    page = (project / "dvc_plots/index.html").read_text()
    assert '"rev": "HEAD"' in page and '"rev": "workspace"' in page and "val_top1" in page
    assert "metrics/charts/loss/tiny.json" in page and '"actual": "Trouser"' in page

    refused = run(project, "dvc", "exp", "run", "-S", "precision=fp61", check=False)
    assert refused.returncode and "Traceback" not in refused.stdout and "'bf16', 'fp16'" in refused.stdout
    assert (project / "models/tiny/model.json").is_file() and (project / "metrics/summary.json").is_file()

    assert stages_run(project, "exp", "run", "-S", "precision=fp32") == ["plan", "plot"]
    assert weights_bytes(project / "models/tiny") == fp32

    # The manual's way back to the baseline.
    run(project, "dvc", "exp", "run", "-S", "extra_seeds=[1]")
    (undo,) = re.findall(r"(?m)^git restore .*", (ROOT / "docs/pipeline.md").read_text())
    run(project, "bash", "-c", undo)
    assert run(project, "git", "status", "--porcelain").stdout == ""
    assert stages_run(project, "repro") == []


@pytest.mark.slow
@pytest.mark.long
def test_a_week_with_ones_own_photos(tmp_path, photos, tiny_dinov2):
    create_project(project := tmp_path / "project", photos)
    change(project, {"recipes.probe.network.model": str(tiny_dinov2), "data.image_size": 28})
    wrong = project / "data/photos/train/green [b]/wrong.png"
    (project / "data/photos/train/=red/1.png").rename(wrong)
    run(project, "dvc", "repro")
    commit(project)
    (pasted,) = re.findall(r"(?s)<pre>(.*?)</pre>", (project / "metrics/report.html").read_text())
    header, *rows = html.unescape(pasted).splitlines()
    (agreed,) = (row for row in rows[:3] if "wrong.png" in row)
    (project / "corrections.csv").write_text(f"{header}\n{agreed}\n")
    Image.open(wrong).reduce(2).save(project / "data/photos/test/=red/copy.png")

    assert is_stale(project, "workspace")
    run(project, "dvc", "add", "data/photos")
    commit(project)
    # From Git alone, as on a pull request.
    assert is_stale(project, "HEAD") and not is_stale(project, "HEAD~1")

    shown = run(project, "dvc", "exp", "run", "-S", "data.corrections=corrections.csv").stdout
    assert "57 known, 1 to compute" in shown and "1 test image(s) have a copy" in shown
    assert re.search(r"wrong.png,(train|val),'=red", (project / "metrics/audit/files.csv").read_text())
    assert "Without leaks" in (project / "metrics/report.md").read_text()
    assert "+1 photo, 1 relabelled" in run(project, "halftone", "review", "--fail-on", "stale").stdout
    assert not trained(project, "exp", "run", "-S", "audit.enabled=false")
    assert "The audit has not run" in (project / "metrics/report.md").read_text()
    commit(project)
    assert trained(project, "exp", "run", "-S", "extra_seeds=[1]") == ["train_seed@probe-1"]
    row = json.loads(run(project, "halftone", "review", "--json").stdout)["probe"]
    assert (row["delta"], row["metric"]) == (0, "top1")
    append(project / "corrections.csv", "train/=red/2.png,")
    assert is_stale(project, "workspace")


# A new key brings the lines of its parents, `recipes:` and `finetune:`.
@pytest.mark.parametrize(
    ("setting", "added"), [("precision=fp16", "1"), ("++recipes.finetune.epochs=10", "3")]
)
@pytest.mark.slow
def test_an_override_changes_one_line_of_the_shipped_parameters(tmp_path, setting, added):
    project = copy_checkout(tmp_path / "project")
    run(project, "dvc", "exp", "run", "-S", setting, "plan")
    assert run(project, "git", "diff", "--numstat", "params.yaml").stdout.split()[:2] == [added, "1"]


@pytest.mark.slow
@pytest.mark.long
def test_a_new_metric_takes_one_file(dvc_project):
    project, path = dvc_project, dvc_project / "src/halftone/metrics.py"
    hits = "lambda labels, logits: SINGLE_LABEL.in_top(logits, labels, 3)"
    entry = f'"top3": _mean_over_images("top-3", _as_given, from_logits={hits}),'
    path.write_text(path.read_text().replace("\nMETRICS = {", "\nMETRICS = {" + entry))
    change(project, {"recipes.tiny.stop": {"metric": "top3", "target": 0.99}})
    assert "test top-3" in run(project, "dvc", "repro").stdout
    record = json.loads((project / "metrics/runs/tiny.json").read_text())
    assert record["test"]["top1"] < record["test"]["top3"] < record["test"]["top5"]
    assert "top3" in summary(project)["tiny"]
    assert "val_top3" in (project / "metrics/curves/tiny.csv").read_text()
    assert "| Top-3 |" in (project / "metrics/report.md").read_text()
    editable_install = {"PYTHONPATH": str(project / "src")}
    assert "metric: top3" in run(project, "halftone", "check", env=editable_install).stdout


@pytest.mark.slow
@pytest.mark.long
def test_only_what_changed_reruns(dvc_project):
    project = dvc_project
    change(project, {"variants": ["tiny", "vgg16", "mine"], "epochs": 1, "recipes.mine": {**STATEFUL}})
    assert trained(project, "repro") == ["train@tiny", "train@vgg16", "train@mine"]
    for source in [*project.glob("*/**/*.py")]:
        source.write_text("# A comment.\n\n" + re.sub(r'\A"""', '"""More words. ', source.read_text()))
    for folder in [path for path in project.rglob("*/") if not {".git", ".dvc"} & set(path.parts)]:
        (folder / ".DS_Store").write_bytes(b"Finder")
        (folder / "._nets.py").write_bytes(b"\0Finder")
    assert stages_run(project, "repro") == ["plan"]
    (project / "src/halftone/.cli.py.swp").write_bytes(b"Vim")
    assert stages_run(project, "repro") == []
    append(project / "src/halftone/report/summary.py")
    assert stages_run(project, "repro") == ["plan", "plot"]
    append(project / "src/halftone/models/families/speedrun.py")
    assert trained(project, "repro") == ["train@tiny"]
    change(project, {"recipes.tiny.optimizer.lr": 0.3})
    assert trained(project, "repro") == ["train@tiny"]
    append(project / "src/halftone/models/families/vgg.py")
    assert trained(project, "repro") == ["train@vgg16"]
    append(project / "custom/nets.py")
    assert trained(project, "repro") == ["train@mine"]
    change(project, {"variants": ["tiny"]})
    assert trained(project, "repro") == [] and list(summary(project)) == ["tiny"]
    kept = {path.name for path in (project / "metrics/runs").iterdir()}
    assert kept == {"tiny.json", ".DS_Store", "._nets.py"}
    assert stages_run(project, "repro") == []
    change(project, {"variants": ["vgg16"]})
    assert not {"train@vgg16", "evaluate@vgg16"} & set(stages_run(project, "repro"))


@pytest.mark.slow
@pytest.mark.long
def test_seeds_precisions_and_profiles_are_stages_of_their_own(dvc_project):
    project = dvc_project
    change(project, {"extra_seeds": [1]})
    run(project, "dvc", "repro")
    assert trained(project, "exp", "run", "-S", "extra_seeds=[1,2]") == ["train_seed@tiny-2"]
    records = [json.loads(path.read_text()) for path in (project / "metrics/runs").iterdir()]
    assert summary(project)["tiny"]["top1"] == pytest.approx(
        sum(r["test"]["top1"] for r in records) / 3, abs=1e-4
    )
    compared = trained(
        project, "exp", "run", "-S", "compare_precisions=[bf16,fp16]", "-S", "runtime.profile=true"
    )
    assert compared == ["train_precision@tiny-bf16", "train_precision@tiny-fp16"]
    assert "emulated" in (project / "metrics/report.md").read_text()
    assert (project / "metrics/profile/tiny.trace.json").is_file()


@pytest.mark.slow
@pytest.mark.long
def test_a_remote_carries_results_to_a_clone_and_back_in_time(dvc_project, tmp_path):
    project, clone = dvc_project, tmp_path / "clone"
    run(project, "dvc", "remote", "add", "--default", "folder", tmp_path / "remote")
    models = []
    for seed in (0, 1):
        change(project, {"seed": seed})
        run(project, "dvc", "repro")
        run(project, "dvc", "push")
        commit(project)
        models.append(weights_bytes(project / "models/tiny"))
    run(tmp_path, "git", "clone", "--config", "core.autocrlf=true", project, clone)
    run(clone, "dvc", "pull")
    assert stages_run(clone, "repro") == [] and weights_bytes(clone / "models/tiny") == models[1]
    run(project, "git", "checkout", "HEAD~1")
    run(project, "dvc", "checkout")
    assert weights_bytes(project / "models/tiny") == models[0] != models[1]


@pytest.mark.slow
@pytest.mark.long
def test_a_queued_run_uses_the_code_it_was_queued_with(dvc_project):
    project, code = dvc_project, dvc_project / "src/halftone/train/trainer.py"
    append(code, "print('code as queued')")
    run(project, "dvc", "exp", "run", "--queue", "--name", "queued", "train@tiny")
    append(code, "print('code edited later')")
    run(project, "dvc", "exp", "run", "--run-all")
    shown = run(project, "dvc", "queue", "logs", "queued").stdout
    assert "code as queued" in shown and "code edited later" not in shown and "best epoch" in shown


@pytest.mark.slow
@pytest.mark.long
def test_killed_pipelines_resume_in_place_in_temp_and_in_the_queue(dvc_project):
    project = dvc_project
    change(project, {"recipes.tiny": STATEFUL, "epochs": 60, "runtime.checkpoint_seconds": 0})
    commit(project)
    for command, ending in (
        (["repro"], "ctrl-c"),
        (["repro"], "dvc alone"),
        (["exp", "run", "--temp"], "kill"),
    ):
        reached = max(checkpoint_steps(project), default=0)
        process = start(project, "dvc", *command, "train@tiny")
        wait_for(lambda past=reached + 9: max(checkpoint_steps(project), default=0) > past, process)
        stage_processes = psutil.Process(process.pid).children(recursive=True)
        if ending == "dvc alone":
            process.terminate()
        else:
            os.killpg(process.pid, signal.SIGINT if ending == "ctrl-c" else signal.SIGKILL)
        assert process.wait(120) != 0
        psutil.wait_procs(stage_processes, 5)
        assert not reached or f"checkpoint at step {reached} of" in process.log.read_text()
    run(project, "dvc", "exp", "run", "--queue", "--name", "queued")
    run(project, "dvc", "exp", "run", "--run-all")
    assert "Resuming tiny" in run(project, "dvc", "queue", "logs", "queued").stdout
    run(project, "dvc", "exp", "apply", "queued")
    resumed = weights_bytes(project / "models/tiny")
    assert "Resuming" not in run(project, "dvc", "repro", "--force", "--single-item", "train@tiny").stdout
    assert weights_bytes(project / "models/tiny") == resumed
