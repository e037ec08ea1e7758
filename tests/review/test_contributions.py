"""Against scikit-learn: their mean is the metric, and each is its slope in one image's weight."""

from functools import partial

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from halftone.evaluate.scores import score
from halftone.metrics import WITH_LOSS, Metric

CLASSES = list("abcdefg")


def contributions(logits, labels, metric, rows):
    """From what a run's record keeps."""
    scores = score(logits, labels, thresholds=[0.5] * len(CLASSES) if labels.ndim == 2 else None)
    scores.keep_for_review(metric, logits)
    return WITH_LOSS[metric].contributions(labels[rows], scores.answers(metric)[rows])


@pytest.mark.parametrize(
    ("metric", "multi_label", "reference"),
    [
        ("top1", True, lambda y, z, **k: metrics.accuracy_score(y, z > 0, **k)),
        ("top5", False, partial(metrics.top_k_accuracy_score, k=5)),
        ("loss", False, lambda y, z, **k: metrics.log_loss(y, softmax(z.astype(float), 1), **k)),
        ("balanced_top1", False, lambda y, z, **k: metrics.balanced_accuracy_score(y, z.argmax(1), **k)),
        ("macro_f1", False, lambda y, z, **k: metrics.f1_score(y, z.argmax(1), average="macro", **k)),
        ("macro_f1", True, lambda y, z, **k: metrics.f1_score(y, z > 0, average="macro", **k)),
        ("map", True, metrics.average_precision_score),
    ],
)
def test_contributions(metric, multi_label, reference):
    random = np.random.default_rng(0)
    labels = random.random((150, 7)) < 0.2 if multi_label else random.choice(7, 150, p=np.arange(3, 10) / 42)
    logits = (random.normal(size=(150, 7)) + 2 * (labels if multi_label else np.eye(7)[labels]) - 1).astype(
        "f"
    )
    rows = random.permutation(150)[:120]
    own = contributions(logits, labels, metric, rows)
    value, close = reference(labels[rows], logits[rows]), 3e-3 if metric == "loss" else 1e-4
    assert own.mean() == pytest.approx(value, abs=close)
    for image in range(0, 120, 12):
        heavier = reference(labels[rows], logits[rows], sample_weight=1 + 1e-5 * (np.arange(120) == image))
        assert own[image] - value == pytest.approx(120 * (heavier - value) / 1e-5, abs=close)


def test_map_stays_close_where_scores_are_kept_coarsely():
    random = np.random.default_rng(0)
    labels = random.random((20_000, 7)) < 0.2
    logits = (random.normal(size=labels.shape) + 2 * labels).astype("f")
    own = contributions(logits, labels, "map", np.arange(20_000))
    assert own.mean() == pytest.approx(metrics.average_precision_score(labels, logits), abs=2e-3)


def test_a_record_keeps_what_a_new_metric_needs_of_the_logits(monkeypatch):
    auc = partial(metrics.roc_auc_score, multi_class="ovr")
    shares = lambda labels, logits: softmax(logits, 1)  # noqa: E731
    new = Metric(
        "AUC", lambda labels, kept: auc(labels, kept / kept.sum(1, keepdims=True)), from_logits=shares
    )
    monkeypatch.setitem(WITH_LOSS, "auc", new)
    labels = np.arange(20) % 3
    logits = np.random.default_rng(0).normal(size=(20, 3)) + np.eye(3)[labels]
    expected = auc(labels, softmax(logits, 1))
    assert score(logits, labels).auc == pytest.approx(expected)
    assert contributions(logits, labels, "auc", np.arange(20)).mean() == pytest.approx(expected, abs=1e-3)


def test_a_metric_without_a_formula_gets_nearly_the_same_contributions():
    random = np.random.default_rng(0)
    labels = random.choice(3, 900, p=[0.2, 0.3, 0.5])
    predictions = np.where(random.random(900) < 0.7, labels, random.choice(3, 900))
    by_jackknife = Metric("F1", partial(metrics.f1_score, average="macro")).contributions(labels, predictions)
    assert by_jackknife == pytest.approx(WITH_LOSS["macro_f1"].contributions(labels, predictions), abs=0.01)
