"""Files that earlier releases wrote. They are never regenerated: a new format gets a folder of its own."""

from pathlib import Path

import numpy as np
import pytest

from halftone.api import load_model
from halftone.config.resolve import resolve_run
from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.formats.audit import AuditFindings
from halftone.formats.data_report import DataReport
from halftone.formats.diagnostics import NumericsRecord, ProfileRecord
from halftone.formats.features import FeatureTable
from halftone.formats.image_list import ImageList
from halftone.formats.packed import PackedSplit
from halftone.formats.reference import Reference
from halftone.formats.run_record import RunRecord
from halftone.inference.predict import open_classifier, predict_images
from halftone.inference.split_outputs import split_outputs
from halftone.scoring.scores import score
from tests.support import training_record

RELEASES = sorted(Path(__file__).parent.glob("v*"))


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


@pytest.mark.parametrize("release", RELEASES)
def test_stored_metrics_and_parameters_still_open(release):
    assert len(DataReport.load(release / "data.json").classes) == 10
    assert NumericsRecord.load(release / "numerics.json").formats["fp16"].layers
    assert ProfileRecord.load(release / "steps.json").milliseconds["tiny"]["forward"] > 0
    params = load_params(release / "params.yaml")
    assert {resolve_run(params, RunName(variant)).precision for variant in params["recipes"]} == {"fp32"}


@pytest.mark.parametrize("release", RELEASES[1:])
def test_stored_features_and_findings_still_open(release):
    test = PackedSplit(release / "prepared", "test")
    assert FeatureTable.load(release / "features.safetensors").of(test).shape[0] == len(test)
    assert AuditFindings.load(release / "findings.json").suspects


@pytest.mark.parametrize("release", RELEASES[1:])
def test_stored_references_and_image_lists_still_open(release):
    reference = Reference.load(release / "reference.safetensors")
    assert reference.directions.shape[1] == len(reference.centre) and 0 < reference.usual.threshold() < 2
    assert {labels for _, labels in ImageList.load(release / "images.json").images("test")} == {
        ("=red",),
        ("blue $x$",),
        ("green [b]",),
    }
