"""Each task's arrays and tensors, held to SciPy, to scikit-learn and to one another."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.metrics import log_loss

from halftone.task import MULTI_LABEL, SINGLE_LABEL, TASKS, Task

seeds, tasks = st.integers(0, 2**32 - 1), st.sampled_from(list(TASKS.values()))


def example(task, seed, images=20, classes=6):
    """Rounded, so that logits tie."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 3, (images, classes)).round()
    return logits, random.random(logits.shape) < 0.3 if task.multi_label else np.arange(images) % classes


@given(tasks, seeds)
def test_probabilities_and_losses_match_the_references(task, seed):
    logits, labels = example(task, seed)
    expected = special.expit(logits) if task.multi_label else special.softmax(logits, 1)
    assert task.probabilities(logits) == pytest.approx(expected)
    pair = (labels.ravel(), expected.ravel()) if task.multi_label else (labels, expected)
    assert task.losses(logits, labels).mean() == pytest.approx(log_loss(*pair))
    assert Task.of_labels(labels) is task is Task.of_thresholds(task.choose_thresholds(logits, labels))


@given(tasks, seeds, st.sampled_from([0, 0.2]), st.sampled_from(["all", "others"]), st.booleans())
def test_arrays_and_tensors_agree(task, seed, smoothing, over, balanced):
    logits, labels = example(task, seed)
    weights = task.class_weights(labels[1:], 6) if balanced else None
    scores, truth = torch.from_numpy(logits), torch.from_numpy(labels)
    losses = task.tensor_losses(scores, truth, smoothing, over, torch.tensor(weights) if balanced else None)
    assert task.losses(logits, labels, smoothing, over, weights) == pytest.approx(losses.numpy(), rel=1e-5)
    assert task.confidence(logits) == pytest.approx(task.tensor_confidence(scores).numpy())
    for k in (1, 5):
        assert task.in_top(logits, labels, k).tolist() == task.tensor_hits(scores, truth, k).tolist()
    assert (task.in_top(logits, labels, 1) == task.correct(task.decide(logits), labels)).all()


@given(tasks, seeds)
def test_the_divergence_matches_scipy(task, seed):
    student, teacher = example(task, seed)[0], example(task, seed + 1)[0]
    p, q = task.probabilities(teacher), task.probabilities(student)
    expected = special.rel_entr(p, q).sum(1)
    if task.multi_label:
        expected = (expected + special.rel_entr(1 - p, 1 - q).sum(1)) / p.shape[1]
    assert task.divergence(torch.tensor(student), torch.tensor(teacher)).numpy() == pytest.approx(expected)


def test_smoothing_goes_to_all_outcomes_or_to_the_wrong_ones():
    shares = np.array([0.2, 0.5, 0.3])
    for over, targets in (("all", [0.1, 0.8, 0.1]), ("others", [0.15, 0.7, 0.15])):
        found = SINGLE_LABEL.losses(np.log(shares)[None], np.array([1]), 0.3, over)
        assert found == pytest.approx([-np.log(shares) @ targets])
    found = MULTI_LABEL.losses(special.logit(np.array([[0.7]])), np.array([[True]]), 0.2)
    assert found == pytest.approx([-0.9 * np.log(0.7) - 0.1 * np.log(0.3)])


def test_ties_and_nan_earn_no_free_hits():
    logits, labels = np.array([[1.0, 1, 1], [1, 1, 1], [np.nan] * 3, [0, 2, 1]]), np.array([0, 1, 0, 1])
    assert SINGLE_LABEL.in_top(logits, labels, 1).tolist() == [True, False, False, True]
    hits = SINGLE_LABEL.tensor_hits(torch.tensor(logits), torch.tensor(labels), 5)
    assert hits.tolist() == [True, True, False, True]


def test_arrays_need_no_torch():
    code = (
        "import sys, numpy as np; from halftone.task import SINGLE_LABEL as task; "
        "task.losses(np.eye(2), np.arange(2)); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
