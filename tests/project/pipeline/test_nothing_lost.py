"""Under real DVC, no file of a user's is deleted or committed, and nothing wrong reaches the cache."""

import json
import os
import re
import shutil
import signal
import sys
from hashlib import md5

import psutil
import pytest

from halftone.core.params import load_params, parse_yaml
from tests.project.pipeline.driving import append, card, change, commit, stages_run, trained
from tests.support import ENVIRONMENT, STATEFUL, checkpoint_steps, run, stage, start, wait_for, weights_bytes

pytestmark = pytest.mark.slow


def refusal(project, *command):
    done = run(project, *command, check=False)
    assert done.returncode and "Traceback" not in done.stdout, done.stdout
    return done.stdout


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def in_any_commit(project):
    return run(project, "git", "log", "--all", "--name-only", "--format=").stdout


def test_photos_in_data_raw_survive_and_train(dvc_project, photos):
    project = dvc_project
    run(project, "dvc", "repro", "preprocess")
    commit(project)
    shutil.copytree(photos, project / "data/raw")
    before = files_in(project / "data/raw")
    run(project, "dvc", "exp", "run", "-S", "dataset=data/raw", "-S", "data.val_fraction=0.25")
    assert files_in(project / "data/raw") == before and len(card(project)["classes"]) == 3
    assert "data/raw" not in in_any_commit(project)


def test_files_beside_models_scores_and_plots_survive_every_command(dvc_project):
    project = dvc_project
    # Without validation images a model has no reference, which DVC must not miss.
    change(project, {"data.val_fraction": 0, "epochs": 1})
    run(project, "dvc", "repro")
    commit(project)
    confusion = project / "metrics/plots/confusion-tiny.png"
    drawn = confusion.read_bytes()
    names = ["models/tiny/NOTES.md", "data/scores/tiny/predictions.xlsx", "metrics/plots/poster.png"]
    names += ["metrics/profile/notes.txt", "metrics/curves/notes.md", "metrics/charts/loss/notes.md"]
    mine = {project / name: name.encode() for name in names}
    mine[project / "metrics/runs/first.json"] = (project / "metrics/runs/tiny.json").read_bytes()

    def survive(*command):
        shown = run(project, *command, check=False).stdout
        assert {path: path.is_file() and path.read_bytes() for path in mine} == mine, command
        return shown

    for path, content in mine.items():
        path.write_bytes(content)
    assert re.findall(r"Running stage '(.+?)'", survive("dvc", "repro", "evaluate@tiny")) == []
    other = ["-S", "variants=[vgg16]", "-S", "limit=40"]
    assert "Experiment results have been applied" in survive("dvc", "exp", "run", "--name", "other", *other)
    assert not confusion.exists() and not (project / "metrics/curves/tiny.csv").exists()
    run(project, "git", "restore", ".")
    survive("dvc", "checkout", "--force")
    assert confusion.read_bytes() == drawn and not (project / "metrics/plots/confusion-vgg16.png").exists()
    assert "best epoch" in survive("dvc", "repro", "--force", "--single-item", "train@tiny")
    survive("dvc", "exp", "apply", "other")
    assert (project / "metrics/plots/confusion-vgg16.png").is_file()
    # DVC deletes an output that it cannot restore, as after a `git pull` without `dvc pull`.
    run(project, "git", "restore", ".")
    shutil.rmtree(project / ".dvc/cache")
    assert "Checkout failed" in survive("dvc", "checkout", "--force")


@pytest.mark.long
def test_an_edit_in_mid_run_never_reaches_the_cache(dvc_project):
    project = dvc_project
    change(project, {"variants": ["slow", "tiny"], "recipes.slow": {**STATEFUL, "epochs": 40}})
    change(project, {"runtime.checkpoint_seconds": 0})
    commit(project)
    process = start(project, "dvc", "repro")
    wait_for(lambda: checkpoint_steps(project), process)
    trainer = [child for child in psutil.Process(process.pid).children(True) if "slow" in child.cmdline()]
    trainer[-1].suspend()
    change(project, {"seed": 7, "precision": "fp16", "runtime.deterministic": True, "variants": ["tiny"]})
    trainer[-1].resume()
    assert process.wait(300) == 0, process.log.read_text()
    assert (card(project)["seed"], card(project)["precision"]) == (0, "fp32")
    first = weights_bytes(project / "models/tiny")

    assert trained(project, "repro") == ["train@tiny"] and card(project)["seed"] == 7
    run(project, "git", "restore", "params.yaml")
    assert trained(project, "repro") == [] and weights_bytes(project / "models/tiny") == first


@pytest.mark.parametrize(
    "source", ["src/halftone/train/optim/optimizer.py", "src/halftone/models/families/speedrun.py"]
)
@pytest.mark.long
def test_code_that_changed_after_the_plan_is_refused(dvc_project, source):
    run(dvc_project, "dvc", "repro", "teach")
    append(dvc_project / source)
    assert "changed since `plan` ran" in refusal(dvc_project, "dvc", "repro", "--single-item", "train@tiny")
    assert trained(dvc_project, "repro", "train@tiny") == ["train@tiny"]


def test_linked_photos_never_reach_git(dvc_project, photos, tmp_path):
    project, outside = dvc_project, shutil.copytree(photos, tmp_path / "outside")
    (project / "data/photos").symlink_to(outside)
    experiment = ["dvc", "exp", "run", "-S", "dataset=data/photos", "preprocess"]
    assert "add the line /data/photos" in refusal(project, *experiment)
    append(project / ".gitignore", "/data/photos")
    run(project, *experiment)
    assert "data/photos" not in in_any_commit(project)


@pytest.mark.long
def test_inputs_that_dvc_cannot_see_are_watched(dvc_project, photos, tmp_path):
    project, outside = dvc_project, shutil.copytree(photos, tmp_path / "outside")

    def images(*command):
        run(project, "dvc", *(command or ["repro"]), "preprocess")
        return sum(json.loads((project / "metrics/data.json").read_text())["images"].values())

    (outside / "train/=red").rename(tmp_path / "red")
    (outside / "train/=red").symlink_to(tmp_path / "red")
    assert images("exp", "run", "-S", f"dataset={outside}") == 57
    shutil.copy(photos / "test/=red/1.png", tmp_path / "red/new.png")
    assert images() == 58
    assert stages_run(project, "repro", "preprocess") == ["watch@inputs"]

    (project / "set.yaml").write_text(f"folder: {outside}\n")
    assert images("exp", "run", "-S", "dataset=set.yaml") == 58
    (outside / "test/=red/2.png").unlink()
    assert images() == 57

    (project / "fixes.csv").write_text("file,label\ntrain/=red/1.png,\n")
    assert images("exp", "run", "-S", f"dataset={photos}", "-S", "data.corrections=fixes.csv") == 56
    append(project / "fixes.csv", "train/=red/2.png,")
    assert images() == 55

    assert images("exp", "run", "-S", "data.corrections=null") == 57
    assert stages_run(project, "repro", "preprocess") == ["watch@inputs"]
    assert images("exp", "run", "-S", "dataset=data/sources/sample.yaml") == 303
    assert stages_run(project, "repro", "preprocess") == []


def test_a_broken_link_and_a_name_that_is_not_utf_8_are_named(dvc_project, photos, tmp_path):
    project, outside = dvc_project, shutil.copytree(photos, tmp_path / "outside")
    change(project, {"dataset": str(outside)})
    (outside / "train/=red/gone.png").symlink_to("moved.png")
    assert "gone.png is a broken link" in refusal(project, "dvc", "repro", "preprocess")
    (outside / "train/=red/gone.png").unlink()
    shutil.copy(photos / "test/=red/1.png", outside / "train/=red" / os.fsdecode(b"caf\xe9.png"))
    assert "which is not UTF-8. Rename it" in refusal(project, "dvc", "repro", "preprocess")


def test_a_finished_training_outlives_dvc(dvc_project):
    project = dvc_project
    run(project, "dvc", "repro", "teach")
    # A stage's `python` that kills DVC as soon as the training has succeeded.
    (project.parent / "bin").mkdir()
    (python := project.parent / "bin/python").write_text(f'#!/bin/sh\n"{sys.executable}" "$@" && kill -9 0\n')
    python.chmod(0o755)
    path = {"PATH": f"{python.parent}{os.pathsep}{ENVIRONMENT['PATH']}"}
    assert start(project, "dvc", "repro", "train@tiny", env=path).wait(300) == -signal.SIGKILL
    finished = files_in(project / "models/tiny")

    assert "not trained again" in run(project, "dvc", "repro", "train@tiny").stdout
    assert files_in(project / "models/tiny") == finished
    assert "best epoch" in run(project, "dvc", "repro", "--force", "--single-item", "train@tiny").stdout
    run(project, "dvc", "repro", "evaluate@tiny")
    assert not list((project / ".work/finished").iterdir())


@pytest.mark.long
def test_stages_run_by_hand_never_write_through_links_into_the_cache(dvc_project):
    project = dvc_project
    run(project, "dvc", "config", "cache.type", "symlink")
    change(project, {"recipes.tiny": STATEFUL, "runtime.snapshot_every": 1, "runtime.profile": True})
    run(project, "dvc", "repro")
    assert (project / "models/tiny/train.log").is_symlink()
    before = files_in(project / ".dvc/cache")
    change(project, {"seed": 1, "limit": 90})
    append(project / "custom/nets.py")
    for command in ("download", "preprocess", "train tiny", "evaluate tiny", "profile_steps", "plot"):
        run(project, *stage(*command.split()))
    after = files_in(project / ".dvc/cache")
    assert card(project)["seed"] == 1 and before.items() <= after.items()
    # `plot` and `profile` cache the files that they list.
    assert all(md5(after[path]).hexdigest() == path.parent.name + path.name for path in after.keys() - before)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.long
def test_an_exploded_run_fails_and_names_the_rate(dvc_project, precision):
    change(dvc_project, {"variants": ["vgg16"], "precision": precision, "limit": 400})
    shown = refusal(dvc_project, "dvc", "exp", "run", "-S", "++recipes.vgg16.optimizer.lr=100")
    assert "vgg16 diverged" in shown and "recipes.vgg16.optimizer.lr" in shown and "are safe" not in shown


@pytest.mark.long
def test_what_check_prints_is_what_trains(dvc_project):
    project = dvc_project
    network = {"name": "pretrained", "model": "test_vit", "download": False, "head": "random", "frozen": 0}
    change(project, {"variants": ["finetune", "resnext29"], "recipes.finetune.network": network, "limit": 30})
    settings = ["++recipes.resnext29.epochs=3", "++recipes.resnext29.optimizer.name=sgd"]
    settings += ["++recipes.resnext29.schedule.name=cosine", "++recipes.finetune.image_size=32"]
    settings += ["+recipes.finetune.evaluation.squash=true"]
    run(project, "dvc", "exp", "run", *(word for setting in settings for word in ("-S", setting)))
    shown = run(project, "halftone", "check").stdout
    printed = parse_yaml(shown[shown.index("finetune:") : shown.index("dataset:")], "check")
    assert printed == {name: card(project, name)["recipe"] for name in ("finetune", "resnext29")}
    view, own = card(project, "finetune")["preprocessing"], printed["resnext29"]
    assert (view["input_size"], view["squash"], view["interpolation"]) == (32, True, "bicubic")
    assert (own["epochs"], own["optimizer"]["name"], own["schedule"]["name"]) == (3, "sgd", "cosine")

    append(project / "params.yaml", "precison: fp16")
    assert "did you mean 'precision'" in refusal(project, "dvc", "repro")


def test_an_upstream_stage_may_make_the_dataset(dvc_project, photos):
    project = dvc_project
    run(project, "dvc", "stage", "add", "-n", "collect", "-o", "data/made", "cp", "-r", photos, "data/made")
    change(project, {"dataset": "data/made"})
    run(project, "dvc", "repro", "--single-item", "plan")
    stages = stages_run(project, "repro", "preprocess")
    # Neither of the first two depends on the other, so DVC may take them in either order.
    assert (set(stages[:2]), stages[2:]) == ({"collect", "watch@inputs"}, ["download", "preprocess"])


def test_awkward_values_pass_when_quoted_as_the_manual_says(dvc_project, photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "café [2024]")
    run(dvc_project, "dvc", "exp", "run", "-S", f"dataset='{folder}'", "-S", "variants=[vgg16]", "preprocess")
    assert load_params(dvc_project / "params.yaml")["dataset"] == str(folder)
    assert len(json.loads((dvc_project / "metrics/data.json").read_text())["classes"]) == 3
