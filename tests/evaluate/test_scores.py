import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve

from halftone.core.errors import HalftoneError
from halftone.evaluate.run_record import TestPredictions
from halftone.evaluate.scores import CALIBRATION_BINS, score


def noisy_logits(images, classes, seed=0, skill=2.0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=images)
    return (rng.normal(size=(images, classes)) + skill * np.eye(classes)[labels]).astype(np.float32), labels


@given(images=st.integers(1, 300), classes=st.integers(6, 40), seed=st.integers(0, 99))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_figures_agree_with_scikit_learn(images, classes, seed):
    logits, labels = noisy_logits(images, classes, seed)
    scores, every = score(logits, labels), np.arange(classes)
    assert scores.top1 == metrics.accuracy_score(labels, logits.argmax(1))
    assert scores.top5 == metrics.top_k_accuracy_score(labels, logits, k=5, labels=every)
    expected_loss = metrics.log_loss(labels, softmax(logits.astype(float), axis=1), labels=every)
    assert scores.loss == pytest.approx(expected_loss, abs=1e-6)
    expected = metrics.precision_recall_fscore_support(
        labels, logits.argmax(1), labels=every, zero_division=np.nan
    )
    ours = scores.per_class
    for got, wanted in zip((ours.precision, ours.recall, ours.f1, ours.images), expected, strict=True):
        np.testing.assert_allclose(np.array(got, float), wanted, atol=1e-4)


def test_calibration_agrees_with_scikit_learn_across_chunks():
    logits, labels = noisy_logits(9000, 10)
    calibration = score(logits, labels).calibration
    accuracy, confidence = calibration_curve(
        logits.argmax(1) == labels, softmax(logits.astype(float), axis=1).max(1), n_bins=CALIBRATION_BINS
    )
    images = np.array([count for count in calibration.images if count])
    assert images.sum() == 9000
    np.testing.assert_allclose(
        [value for value in calibration.accuracy if value is not None], accuracy, atol=1e-4
    )
    assert calibration.error == pytest.approx(
        np.average(abs(accuracy - confidence), weights=images), abs=1e-6
    )


@pytest.mark.parametrize("classes", [2, 4, 5])
def test_top5_is_one_with_few_classes(classes):
    assert score(*noisy_logits(50, classes, skill=-3)).top5 == 1


def test_a_model_that_ties_everything_scores_chance():
    scores = score(np.zeros((100, 10), np.float16), np.arange(100) % 10)
    assert (scores.top1, scores.top5) == (0.1, 0.5)


def test_mistakes_are_the_most_confident_first():
    logits = np.array([[9, 0], [0, 1], [0, 30], [0, 20], [0, 5]], np.float32)
    mistakes = score(logits, np.array([0, 0, 0, 0, 1])).mistakes
    assert [(mistake.row, mistake.label, mistake.prediction) for mistake in mistakes] == [
        (2, 0, 1),
        (3, 0, 1),
        (1, 0, 1),
    ]


def test_accuracy_with_and_without_test_time_augmentation():
    logits, labels = np.eye(4), np.arange(4)
    scores = score(logits, labels, plain_logits=logits[[0, 1, 3, 2]])
    assert (scores.top1, scores.plain_top1) == (1, 0.5)
    assert score(logits, labels).plain_top1 is None


def test_huge_logits_and_absent_classes_give_strict_json():
    scores = score(np.array([[65504, -65504, 0]], np.float16), np.array([1]))
    assert json.loads(json.dumps(scores.model_dump(), allow_nan=False))["loss"] == 2 * 65504
    assert scores.per_class.recall == [None, 0, None]


@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        (np.array([[0, np.nan], [0, 1]]), np.array([0, 1]), "not finite for 1 of 2"),
        (np.zeros((0, 2)), np.zeros(0, int), "no images"),
        (np.zeros((2, 2)), np.array([0, 2]), "has 2 classes"),
        (np.zeros((2, 2)), np.array([0]), "shape"),
    ],
)
def test_bad_input_names_its_cause(logits, labels, message):
    with pytest.raises(HalftoneError, match=message):
        score(logits, labels)


@given(classes=st.sampled_from([2, 255, 256, 257, 1000, 65536, 70000]), data=st.data())
def test_outcomes_survive_packing(classes, data):
    index = st.integers(0, classes - 1) | st.just(classes - 1)
    labels, predictions = np.array(data.draw(st.lists(st.tuples(index, index), min_size=1))).T
    outcomes = TestPredictions.model_validate_json(
        TestPredictions.pack(labels, predictions, classes).model_dump_json()
    )
    assert outcomes.labels.tolist() == labels.tolist()
    assert outcomes.predictions.tolist() == predictions.tolist()
    assert outcomes.correct.tolist() == (labels == predictions).tolist()


def test_ten_thousand_outcomes_take_a_few_kilobytes():
    assert len(score(*noisy_logits(10_000, 10, skill=3)).outcomes.model_dump_json()) < 10_000


def test_scoring_imports_no_heavy_library(pytestconfig):
    code = "import sys, halftone.evaluate.scores; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code], cwd=pytestconfig.rootpath / "src", text=True
    )
    assert not {"torch", "scipy", "pandas", "sklearn", "matplotlib"} & set(loaded.split())
