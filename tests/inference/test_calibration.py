import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.neighbors import NearestNeighbors

from halftone import api
from halftone.data.packed import PREPARED_DIR, PackedSplit
from halftone.evaluate.scores import coverage
from halftone.models.ood_index import OodIndex, OodThresholds
from halftone.models.temperature import fit_temperature
from tests.support import run_stages, small


@pytest.mark.parametrize("temperature", [0.3, 2.5])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (8000, 5))
    classes = (softmax(logits, 1).cumsum(1) < random.random((8000, 1))).sum(1)
    for labels in (classes, random.random(logits.shape) < expit(logits)):
        found = fit_temperature((logits * temperature).astype(np.float32), labels)
        assert found == pytest.approx(temperature, rel=0.04)


def test_a_few_images_move_it_little_and_many_without_errors_give_no_certainty():
    def confidence(images):
        labels = np.arange(images) % 3
        logits = 2 * np.eye(3, dtype=np.float32)[labels]
        return softmax(logits / fit_temperature(logits, labels), 1).max()

    assert confidence(3) == pytest.approx(softmax([2, 0, 0]).max(), abs=0.04)
    assert 0.99 < confidence(500) < 1 - 0.5 / 501


def test_distances_are_scikit_learns_to_the_fifth_neighbour():
    train, val = (np.random.default_rng(0).normal(size=(2, 200, 32)) + 3).astype(np.float32)
    reference, centre = OodIndex.fit(train, val), train.mean(0)
    expected = NearestNeighbors(metric="cosine").fit(train - centre).kneighbors(val - centre, 5)[0][:, -1]
    np.testing.assert_allclose(reference.distances(val), expected, atol=5e-3)
    np.testing.assert_allclose(reference.usual.rising, np.sort(expected), atol=5e-3)


@given(st.integers(19, 5000), st.sampled_from([0.8, 0.95]))
def test_a_new_image_passes_at_the_rate_asked_for(images, rate):
    # Evenly spaced, these stand at the expected quantiles of as many random draws.
    threshold = OodThresholds.of(np.arange(1, images + 1) / (images + 1)).threshold(rate)
    assert rate <= threshold <= rate + 1 / images + 0.002


def test_coverage_drops_the_most_doubtful_first():
    found = coverage(np.array([1, 0, 1, 1], bool), np.array([4, 3, 2, 1]), np.array([1, 9, 2, 3]), 2.5)
    assert (found.shares, found.by_confidence) == ([0.25, 0.5, 0.75, 1], [1, 0.5, 0.6667, 0.75])
    assert (found.by_distance, found.known, found.known_top1) == ([1, 1, 1, 0.75], 0.5, 1)


def test_training_fixes_underconfidence_and_stores_what_predict_needs(project):
    run_stages(small({"training.smoothing": 0.5, "epochs": 6}), "train@tiny", "evaluate@tiny")
    test, model = (
        json.loads(Path("data/scores/tiny/run.json").read_text())["test"],
        api.load_model("models/tiny"),
    )
    assert test["temperature"] == model.card.temperature < 0.7
    assert test["calibration"]["error"] < test["uncalibrated"]["error"]
    split = PackedSplit(PREPARED_DIR, "test")
    images = [split.pixels(row) for row in range(len(split))]
    answers = api.predict(model, images, unknown=True)
    assert np.mean([answer["known"] for answer in answers]) == pytest.approx(
        test["coverage"]["known"], abs=1e-3
    )
    assert test["coverage"]["known"] > 0.85
    bins = zip(test["calibration"]["images"], test["calibration"]["confidence"], strict=True)
    reported = sum(count * confidence for count, confidence in bins if count)
    assert sum(answer["probability"] for answer in answers) == pytest.approx(reported, abs=0.01)
    assert 0.3 < np.mean([answer["known"] for answer in api.predict(model, images, pass_rate=0.5)]) < 0.7
    assert len(list(Path("data/scores/tiny/heat-maps").iterdir())) == len(test["mistakes"]) == 16
