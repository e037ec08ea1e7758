import json
import shutil

import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, f1_score
from typer.testing import CliRunner

from halftone import api
from halftone.cli import app


def score(*arguments):
    return CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False)


def test_the_test_split_gets_evaluates_scores(photo_model, photos):
    recorded = json.loads((photo_model / "../../data/scores/tiny/run.json").read_text())["test"]
    scores = json.loads(score(photo_model, photos, "--json").stdout)
    assert (scores["images"], set(scores["splits"])) == (57, {"train", "test"})
    for own in (
        scores["splits"]["test"],
        json.loads(score(photo_model, photos, "--json", "--split", "test").stdout),
    ):
        assert (own["top1"], own["loss"]) == (recorded["top1"], pytest.approx(recorded["loss"], abs=1e-4))


def test_the_projects_own_training_images_do_not_count(photo_model, photos, tmp_path):
    (project := shutil.copytree(photo_model.parents[1], tmp_path / "project")).joinpath("params.yaml").touch()
    model, test = project / "models/tiny", json.loads(score(photo_model, photos / "test", "--json").stdout)
    mixed = shutil.copytree(photos / "test", tmp_path / "mixed")
    shutil.copytree(photos / "train/=red", mixed / "=red/old")
    scores = json.loads(score(model, mixed, "--json").stdout)
    assert (scores["images"], scores["seen"], scores["top1"]) == (15, 14, test["top1"])
    assert json.loads(score(model, mixed, "--json", "--all").stdout)["images"] == 29
    with pytest.raises(api.HalftoneError, match="all 42 images are among the project's training"):
        score(model, photos / "train")


def test_classes_are_matched_by_name_and_strange_ones_are_named(photo_model, photos, tmp_path):
    data = shutil.copytree(photos / "test", tmp_path / "data")
    files = sorted(data.glob("*/*"))
    names = ["=red"] * 3 + ["Green [B]"] * 4 + ["blue $x$"] * 2 + ["Aardvark"] * 2 + ["Green [B]"] * 4
    rows = [f"{file.relative_to(data)};{name};x" for file, name in zip(files, names, strict=True)]
    (data / "labels.csv").write_text("\n".join(["file;kind;label", *rows]))
    reading = ["-S", "data.label_column=kind", "-S", "data.labels_from=table"]
    scores = json.loads(score(photo_model, data, "--json", *reading).stdout)
    pairs = zip(names, api.predict(api.load_model(photo_model), files), strict=True)
    truth, given = zip(
        *((name.lower(), answer["label"]) for name, answer in pairs if name != "Aardvark"), strict=True
    )
    assert (scores["images"], scores["missing_classes"]) == (13, {"Aardvark": 2})
    assert scores["top1"] == pytest.approx(accuracy_score(truth, given)) and scores["top1"] < 1
    assert scores["balanced_top1"] == pytest.approx(balanced_accuracy_score(truth, given))
    assert scores["macro_f1"] == pytest.approx(f1_score(truth, given, average="macro"))
    assert "The model lacks these classes: Aardvark (2 images)" in score(photo_model, data, *reading).stdout


def test_one_class_is_enough_and_a_bad_file_is_named_after_the_scores(photo_model, photos, tmp_path):
    shutil.copytree(photos / "test/=red", tmp_path / "data/=red")
    assert json.loads(score(photo_model, tmp_path / "data", "--json").stdout)["images"] == 5
    (tmp_path / "data/=red/bad.jpg").write_bytes(b"\xff\xd8 no")
    with pytest.raises(api.HalftoneError, match=r"1 file.s. could not be read:\n  =red/bad.jpg"):
        score(photo_model, tmp_path / "data")
    for name in ("cat", "dog"):
        shutil.copytree(photos / "test/=red", tmp_path / "pets" / name)
    with pytest.raises(api.HalftoneError, match=r"none of the data's classes \(cat, dog\)"):
        score(photo_model, tmp_path / "pets")


def test_a_table_whose_labels_are_all_empty_says_so(photo_model, photos, tmp_path):
    data = shutil.copytree(photos / "test/=red", tmp_path / "data")
    (data / "labels.csv").write_text("\n".join(["file,label", *(f"{file.name}," for file in data.iterdir())]))
    with pytest.raises(api.HalftoneError, match=r"no labelled images. 5 image.s. have no label"):
        score(photo_model, data)
