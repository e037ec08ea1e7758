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
from halftone.models.ood_index import OodIndex, OodThresholds, load_ood_index
from halftone.models.temperature import fit_temperature
from tests.inference.ood_reference import whitened_distances
from tests.support import ROOT, run_stages, small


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


@pytest.mark.parametrize("images", [40, 300])
def test_distances_are_those_after_whitening_by_the_full_covariance(images):
    random, labels = np.random.default_rng(0), np.arange(images) % 3
    train, val = (random.normal(size=(2, images, 64)) @ random.normal(size=(64, 64)) + 3).astype(np.float32)
    train += 10 * np.eye(3, 64, dtype=np.float32)[labels]
    index, expected = (
        OodIndex.fit(train, np.eye(3, dtype=bool)[labels], val),
        whitened_distances(train, labels, val),
    )
    np.testing.assert_allclose(index.distances(val), expected, atol=5e-3)
    np.testing.assert_allclose(index.usual.rising, np.sort(expected), atol=5e-3)


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_new_class_is_unknown_although_pose_varies_more_than_class(multi_label):
    random = np.random.default_rng(0)

    def features(flags):
        pose, noise = random.normal(0, 2, (len(flags), 8)), random.normal(0, 0.1, (len(flags), 40))
        return (np.column_stack([flags, pose, np.zeros((len(flags), 28))]) + noise).astype(np.float32)

    def drawn(count):
        flags = (
            random.random((count, 3)) < 0.4 if multi_label else np.eye(3, dtype=bool)[np.arange(count) % 3]
        )
        return np.column_stack([flags, np.zeros(count, bool)])

    flags = drawn(600)
    index = OodIndex.fit(features(flags), flags, features(drawn(300)))
    usual, new = (index.distances(features(part)) for part in (drawn(300), 2 * np.eye(4)[[3] * 300]))
    assert (usual <= index.usual.threshold()).mean() > 0.9 and (new > index.usual.threshold()).mean() > 0.9


def test_the_index_of_a_large_data_set_is_small_and_that_of_a_tiny_one_is_finite():
    features = np.random.default_rng(0).normal(size=(400, 1280)).astype(np.float32)
    index = OodIndex.fit(features, np.eye(100, dtype=bool)[np.arange(400) % 100], features[:9])
    assert sum(tensor.nbytes for tensor in index.tensors.values()) < 1_000_000
    tiny = OodIndex.fit(features[:2], np.eye(3, dtype=bool)[:2], features[2:3])
    assert np.isfinite([*tiny.distances(features), tiny.usual.threshold()]).all()


def test_an_earlier_releases_index_still_measures_to_the_fifth_neighbour():
    index = load_ood_index(ROOT / "tests/formats/v2")
    features = np.random.default_rng(0).normal(size=(50, len(index.centre))).astype(np.float32)
    expected = (
        NearestNeighbors(metric="cosine").fit(index.directions).kneighbors(features - index.centre, 5)[0]
    )
    np.testing.assert_allclose(index.distances(features), expected[:, -1], atol=1e-5)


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
