"""`--accept` and int8's own calibration, through the commands, on a model that makes mistakes."""

import csv
import json
import shutil
from contextlib import chdir
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy.special import softmax
from scipy.stats import binomtest
from typer.testing import CliRunner

from halftone import api
from halftone.cli import app
from halftone.data.packed import PackedSplit
from halftone.evaluate.run_record import RunRecord
from halftone.models.out_of_fold import OutOfFold
from halftone.models.temperature import fit_temperature
from halftone.report.trust_sections import confidence
from halftone.train.calibration import out_of_fold_answers
from tests.support import ROOT, prepare, run_stages, small


def halftone(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    project, params = tmp_path_factory.mktemp("accept"), small({"limit": 401, "epochs": 4})
    prepare(project, params)
    with chdir(project):
        run_stages(params, "train@tiny", "evaluate@tiny")
    return project / "models/tiny"


@pytest.fixture
def copied(folder, tmp_path, monkeypatch):
    """Away from its project."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(folder, tmp_path / "far/away/model")


def images_of(folder, name):
    split = PackedSplit(folder.parents[1] / "data/prepared", name)
    return np.stack([split.pixels(row) for row in range(len(split))]), split.labels


def check_promise(model, answers, labels, precision):
    """On the test split, it is as loose as the binomial test allows."""
    right = np.array([model.classes.index(answer["label"]) for answer in answers]) == labels
    accepted = np.array([answer["accepted"] for answer in answers])
    assert right.mean() < precision and accepted.mean() > 0.1
    assert (
        0.02 < binomtest(int(right[accepted].sum()), int(accepted.sum()), precision, "greater").pvalue <= 0.1
    )


def test_a_copied_folder_keeps_its_promise_and_says_what_it_covers(folder, copied):
    model, (pixels, labels) = api.load_model(copied, "cpu"), images_of(folder, "test")
    answers = api.predict(model, pixels, accept=0.85)
    check_promise(model, answers, labels, 0.85)
    assert "accepted" not in api.predict(model, pixels[0])[0]

    for row in range(8):
        Image.fromarray(pixels[row]).save(f"{row}.png")
    done = halftone(
        "predict", copied, *(f"{row}.png" for row in range(8)), "--accept", 0.85, "--json", "--csv", "a.csv"
    )
    expected = [answer["accepted"] for answer in answers]
    assert [answer["accepted"] for answer in json.loads(done.stdout)] == expected[:8]
    rows = csv.DictReader((copied.parents[2] / "a.csv").read_text().splitlines())
    assert [row["accepted"] == "true" for row in rows] == expected[:8]
    assert f"covers {np.mean(expected):.1%} of 401 held-out photos" in done.stderr


def test_the_report_has_the_thresholds_that_predict_uses(folder):
    record = RunRecord.load(folder.parents[1] / "data/scores/tiny/run.json")
    model, (pixels, _) = api.load_model(folder, "cpu"), images_of(folder, "test")
    covered = np.mean([answer["accepted"] for answer in api.predict(model, pixels, accept=0.9)])
    *_, shown = confidence(SimpleNamespace(main_runs=[record], task=record.task))
    assert shown.columns[1:] == ["Held-out photos", "90 % right", "95 % right", "98 % right", "99 % right"]
    assert shown.rows[0][2].startswith(f"{100 * covered:.0f} %, from 0.") and "needs" in shown.rows[0][-1]


def test_a_probe_is_tested_on_every_random_label_once_at_its_own_scale():
    random, ids = np.random.default_rng(0), np.arange(90, dtype=np.uint64)
    logits, labels, splits = (
        random.normal(size=(90, 3)),
        random.integers(3, size=90),
        np.repeat([0, 1, 2], 30),
    )
    answers = OutOfFold(ids, splits, ids // 2, labels, logits.argmax(1), logits, np.empty(90), None)
    sure, right = out_of_fold_answers(answers, ids[:29:-1], 3 * logits[:29:-1])
    rows = [np.abs(softmax(3 * logits, 1).max(1) - one).argmin() for one in sure]
    assert sure == pytest.approx(softmax(3 * logits[rows], 1).max(1)) and [row // 2 for row in rows] == [
        *range(30)
    ]
    assert right.tolist() == (logits.argmax(1) == labels)[rows].tolist()


def test_with_unknown_an_unknown_image_is_never_accepted(folder):
    model, (pixels, _) = api.load_model(folder, "cpu"), images_of(folder, "test")
    plain, both = (api.predict(model, pixels, accept=0.85, pass_rate=rate) for rate in (None, 0.5))
    expected = [one["accepted"] and other["known"] for one, other in zip(plain, both, strict=True)]
    assert [answer["accepted"] for answer in both] == expected != [answer["accepted"] for answer in plain]


def test_what_cannot_be_promised_is_refused_and_nothing_is_written(folder, copied):
    Image.new("RGB", (28, 28)).save("a.png")
    for arguments, cause in (
        (
            ["predict", copied, "a.png", "--accept", 0.999],
            "401 held-out photos cannot support a promise of 99.9%",
        ),
        (["export", copied, "--onnx", "m.onnx", "--accept", 0.999], "cannot support"),
        (["export", copied, "--onnx", "m.onnx", "--accept", 98], r"such as 0\.98"),
        (["export", copied, "--onnx", "m.onnx", "--accept", 0.85, "--int8"], "export inside its project"),
        (["predict", ROOT / "tests/formats/v2/model", "a.png", "--accept", 0.5], "no held-out answers"),
        (["predict", ROOT / "tests/formats/v2/model.onnx", "a.png", "--accept", 0.5], "no held-out answers"),
    ):
        with pytest.raises(api.HalftoneError, match=cause):
            halftone(*arguments)
    assert not list(copied.parents[2].glob("m.*"))


@pytest.mark.slow
def test_an_export_of_a_copied_folder_carries_the_promise(folder, copied):
    assert (
        "At least 85% of accepted" in halftone("export", copied, "--onnx", "m.onnx", "--accept", 0.85).stdout
    )
    (pixels, _), model, file = (
        images_of(folder, "test"),
        api.load_model(copied, "cpu"),
        api.load_model("m.onnx"),
    )
    expected = api.predict(model, pixels, accept=0.85)
    (accepted,) = onnxruntime.InferenceSession("m.onnx").run(["accepted"], {"pixels": pixels})
    assert accepted.tolist() == [answer["accepted"] for answer in expected]
    assert api.predict(file, pixels) == [pytest.approx(answer, abs=1e-4) for answer in expected]
    looser = [pytest.approx(answer, abs=1e-4) for answer in api.predict(model, pixels, accept=0.8)]
    assert api.predict(file, pixels, accept=0.8) == looser


@pytest.mark.slow
def test_an_int8_file_is_calibrated_on_its_own_outputs(folder, tmp_path, monkeypatch):
    """Quantising is made far worse, so that the full model's numbers would fail on the file."""
    from onnx import numpy_helper

    from halftone.inference.export import write

    def coarse(graph, *arguments, quantised=write.quantised):
        graph, random = quantised(graph, *arguments), np.random.default_rng(0)
        (weight,) = [one for one in graph.graph.initializer if "head" in one.name and len(one.dims) == 2]
        values = numpy_helper.to_array(weight)
        values = 3 * values * random.normal(1, 0.08, values.shape).astype(np.float32)
        weight.CopyFrom(numpy_helper.from_array(values, weight.name))
        return graph

    monkeypatch.setattr(write, "quantised", coarse)
    monkeypatch.setattr(write, "milliseconds", lambda *_: [1.0, 1.0])
    options = "--int8", "--accept", 0.85, "--min-agreement", 0.5
    said = halftone("export", folder, "--onnx", path := tmp_path / "m.onnx", *options).stdout
    assert "int8 is no faster" in said
    session, file = onnxruntime.InferenceSession(path), api.load_model(path)
    pixels, labels = images_of(folder, "val")
    logits, known = session.run(["logits", "known"], {"pixels": pixels})
    assert fit_temperature(logits, labels) == pytest.approx(1, abs=0.03)
    assert known.sum() == np.ceil(0.95 * 402)
    pixels, labels = images_of(folder, "test")
    check_promise(file, answers := api.predict(file, pixels), labels, 0.85)
    assert session.run(["accepted"], {"pixels": pixels})[0].tolist() == [one["accepted"] for one in answers]
    assert f"covers {np.mean([one['accepted'] for one in answers]):.1%}" in said
    beside = json.loads(path.with_suffix(".json").read_text())
    assert beside["temperature"] > 2 * api.load_model(folder, "cpu").card.temperature
