"""Files that earlier releases wrote. They are never regenerated: a new format gets a folder of its own."""

import json
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest

from halftone.api import load_model, predict, read_image
from halftone.audit.results import AuditFindings
from halftone.config.resolve import resolve_run
from halftone.core.files import PACKAGE_DIR
from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.data.data_report import DataReport
from halftone.data.image_list import ImageList
from halftone.data.packed import PackedSplit
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.scores import score
from halftone.features.tables import FeatureTable
from halftone.inference.onnx_model import FORMAT_VERSION
from halftone.inference.predict import open_classifier, predict_images
from halftone.inference.split_outputs import split_outputs
from halftone.models.held_out import load_held_out
from halftone.models.ood_index import load_ood_index
from halftone.train.diagnostics import NumericsRecord, ProfileRecord
from tests.support import training_record

RELEASES = sorted(Path(__file__).parent.glob("v*"))
# A release's folder has an example of each format that it added or changed.
# Those with no name lie inside a safetensors file, and are opened by tests of their own.
EXAMPLES = {
    "AuditFindings": "findings.json",
    "DataReport": "data.json",
    "DatasetInfo": "prepared/dataset.json",
    "Extraction": None,
    "GivenLabels": "labels.json",
    "HeldOutAnswers": None,
    "ImageList": "images.json",
    "Leaks": "leaks.json",
    "Manifest": "manifest.json",
    "ModelCard": "model/model.json",
    "NumericsRecord": "numerics.json",
    "Origin": "origin.json",
    "PinnedSplits": "splits.json",
    "Pins": "backbones.json",
    "ProfileRecord": "steps.json",
    "RunRecord": "run.json",
    "Sources": "sources.json",
    "TableList": "tables.json",
    "TrainingRecord": "model/training.json",
    "OodThresholds": None,
    "TrainingSizes": None,
}
MODULES = {
    name: ".".join(path.relative_to(PACKAGE_DIR.parent).with_suffix("").parts)
    for path in sorted(PACKAGE_DIR.rglob("*.py"))
    for name in re.findall(r"(?m)^class (\w+)\(Versioned\)", path.read_text("utf-8"))
}


def holding(name):
    return [release for release in RELEASES if (release / name).exists()]


@pytest.mark.parametrize("name", sorted({*MODULES, *EXAMPLES}))
def test_every_version_of_a_format_has_an_example_that_opens(name):
    kind, versions = getattr(import_module(MODULES[name]), name), set() if EXAMPLES[name] else {1}
    for release in holding(EXAMPLES[name]) if EXAMPLES[name] else ():
        stored = json.loads((release / EXAMPLES[name]).read_bytes())
        opened = kind.load(release / EXAMPLES[name]).content()
        versions.add(stored["format_version"])
        if stored["format_version"] == kind.VERSION:
            assert stored.keys() <= opened.keys()
    assert versions == set(range(1, kind.VERSION + 1))


def test_every_version_of_an_export_has_an_example():
    told = [{one.key: one.value for one in onnx.load(own / "model.onnx").metadata_props} for own in RELEASES]
    assert {int(own.get("format_version", 1)) for own in told} == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("release", holding("first-test-image.png"))
def test_a_stored_model_and_export_still_scale_deep_images_as_they_were_trained(release):
    path, model = release / "first-test-image.png", load_model(release / "model", "cpu")
    pixels = PackedSplit(release / "prepared", "test").pixels(0)
    assert np.array_equal(read_image(path, model), pixels) and np.ptp(pixels) > 100
    (exported,) = predict_images(open_classifier(release / "model.onnx", "cpu"), [path])
    assert exported.ranking[0][1] == pytest.approx(predict(model, pixels)[0]["probability"], abs=5e-3)
    beside = json.loads((release / "model.json").read_bytes())
    assert tuple(beside["preprocessing"]["value_range"]) == model.value_range


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_model_still_gives_its_recorded_scores(release):
    record, test = RunRecord.load(release / "run.json"), PackedSplit(release / "prepared", "test")
    logits = split_outputs(load_model(release / "model", "cpu"), test)[0]
    np.testing.assert_array_equal(logits.argmax(1), record.test.outcomes.predictions)
    assert score(logits, test.labels).loss == pytest.approx(record.test.loss, abs=1e-4)
    assert training_record(release / "model") == record.training


@pytest.mark.parametrize("release", RELEASES)
def test_a_stored_export_still_gives_its_models_recorded_answers(release):
    """Version 1 named its source files in every node. Those notes alone were taken out of the example."""
    record, test = RunRecord.load(release / "run.json"), PackedSplit(release / "prepared", "test")
    answers = predict_images(
        open_classifier(release / "model.onnx", "cpu"), map(test.pixels, range(len(test)))
    )
    expected = [record.classes[number] for number in record.test.outcomes.predictions]
    assert [answer.ranking[0][0] for answer in answers] == expected


@pytest.mark.parametrize("release", holding("steps.json"))
def test_stored_metrics_still_open(release):
    assert len(DataReport.load(release / "data.json").classes) == 10
    assert NumericsRecord.load(release / "numerics.json").formats["fp16"].layers
    assert ProfileRecord.load(release / "steps.json").milliseconds["tiny"]["forward"] > 0


@pytest.mark.parametrize("release", RELEASES)
def test_stored_parameters_still_open(release):
    params = load_params(release / "params.yaml")
    assert {resolve_run(params, RunName(variant)).precision for variant in params["recipes"]} == {"fp32"}


@pytest.mark.parametrize("release", holding("features.safetensors"))
def test_stored_features_and_findings_still_open(release):
    test = PackedSplit(release / "prepared", "test")
    assert FeatureTable.load(release / "features.safetensors").of(test).shape[0] == len(test)
    assert AuditFindings.load(release / "findings.json").suspects


@pytest.mark.parametrize("release", holding("reference.safetensors"))
def test_stored_references_and_image_lists_still_open(release):
    reference = load_ood_index(release)
    assert reference.directions.shape[1] == len(reference.centre) and 0 < reference.usual.threshold() < 2
    assert {labels for _, labels in ImageList.load(release / "images.json").images("test")} == {
        ("=red",),
        ("blue $x$",),
        ("green [b]",),
    }


def test_a_stored_index_of_format_2_gives_its_recorded_distances_and_answers():
    folder = Path(__file__).with_name("v3") / "index"
    distances = load_ood_index(folder).distances(3 * np.eye(8, dtype=np.float32)[[0, 7]])
    assert distances == pytest.approx([0.2322, 1.2995], abs=1e-3)
    answers = load_held_out(folder)
    assert (answers.confidence.tolist(), answers.right.tolist()) == ([1, 0.75, 0.5], [True, True, False])
