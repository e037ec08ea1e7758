"""A project, a model and an export that release 0.2 made, taken through today's code."""

import csv
import json
import shutil
import sys

import pytest
from safetensors.numpy import save

from halftone import api
from halftone.core.params import load_params
from tests.project.pipeline.driving import change, commit, summary, trained
from tests.project.scaffold.test_release import files_in, unpack_release
from tests.support import leaves, run

RELEASE = "a9dad4f"
pytestmark = pytest.mark.slow


def splits_of(project):
    with (project / "metrics/audit/files.csv").open(encoding="utf-8-sig") as file:
        return {row["file"]: row["split"] for row in csv.DictReader(file)}


def test_a_project_upgrades_with_its_values_test_images_results_and_baseline(tmp_path, photos, tiny_dinov2):
    released = {"PYTHONPATH": str(unpack_release(RELEASE, tmp_path / "release") / "src")}
    halftone, project = (sys.executable, "-c", "from halftone.cli import main; main()"), tmp_path / "project"
    # One folder for each class, so that Halftone cuts the splits.
    run(tmp_path, *halftone, "init", project, "--data", photos / "train", env=released)
    values = {"seed": 3, "data.image_size": 28, "data.split_seed": 5, "data.test_fraction": 0.3}
    change(project, values | {"recipes.probe.network.model": str(tiny_dinov2)})
    run(project, "dvc", "repro", env=released)
    commit(project)
    run(project, *halftone, "export", "models/probe", "--onnx", "exports/old.onnx", env=released)
    shown = run(project, *halftone, "predict", "models/probe", photos / "test", "--json", env=released).stdout
    params, splits, scores = (
        load_params(project / "params.yaml"),
        splits_of(project),
        summary(project),
    )
    results = {folder: files_in(project / folder) for folder in ("models", "metrics/plots")}

    answers = [(own["label"], pytest.approx(own["probability"], abs=1e-3)) for own in json.loads(shown)]
    today = api.predict(api.load_model(project / "models/probe", "cpu"), photos / "test")
    exported = json.loads(
        run(project, "halftone", "predict", "exports/old.onnx", photos / "test", "--json").stdout
    )
    for own in (today, exported):
        assert [(answer["label"], answer["probability"]) for answer in own] == answers

    run(project, "halftone", "upgrade")
    assert {line[1] for line in run(project, "git", "status", "--porcelain").stdout.splitlines()} == {" "}
    commit(project)
    upgraded = load_params(project / "params.yaml")
    assert dict(leaves(params | {"recipes": {}})).items() <= dict(leaves(upgraded)).items()
    assert upgraded["recipes"]["probe"] == {"network": {"model": str(tiny_dinov2)}}
    # The results are still DVC's to restore, before anything has run again.
    shutil.rmtree(project / "models")
    shutil.rmtree(project / "metrics/plots")
    run(project, "dvc", "checkout", "--allow-missing")
    results["models"]["probe/out_of_fold.safetensors"] = save({})  # stands in for an output that is new
    assert {folder: files_in(project / folder) for folder in results} == results

    assert trained(project, "repro") == ["train@probe"]
    assert splits_of(project) == splits and list(splits.values()).count("test") > 5
    assert scores["probe"].keys() <= summary(project)["probe"].keys()
    commit(project)
    review = json.loads(
        run(project, "halftone", "review", "HEAD~2", "HEAD", "--json", "--fail-on", "stale").stdout
    )
    expected = summary(project)["probe"]["top1"] - scores["probe"]["top1"]
    assert review["probe"]["delta"] == pytest.approx(expected, abs=1e-3)
    assert review["probe"]["verdict"] in ("equivalent", "inconclusive")
