"""Against scikit-learn: their mean is the metric, and each is its slope in one image's weight."""

from functools import partial

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from halftone.evaluate.per_image import pack_per_image
from halftone.evaluate.scores import score
from halftone.review.contributions import contributions
from tests.report.synthetic import run_record

CLASSES = list("abcdefg")


def record_of(logits, labels, metric):
    scores = score(logits, labels, thresholds=[0.5] * len(CLASSES) if labels.ndim == 2 else None)
    scores.per_image = pack_per_image(metric, logits, labels)
    return run_record("a", CLASSES, test=scores)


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
    own = contributions(record_of(logits, labels, metric), metric, rows, CLASSES)
    value, close = reference(labels[rows], logits[rows]), 3e-3 if metric == "loss" else 1e-4
    assert own.mean() == pytest.approx(value, abs=close)
    for image in range(0, 120, 12):
        heavier = reference(labels[rows], logits[rows], sample_weight=1 + 1e-5 * (np.arange(120) == image))
        assert own[image] - value == pytest.approx(120 * (heavier - value) / 1e-5, abs=close)


def test_map_stays_close_where_scores_are_kept_coarsely():
    random = np.random.default_rng(0)
    labels = random.random((20_000, 7)) < 0.2
    logits = (random.normal(size=labels.shape) + 2 * labels).astype("f")
    own = contributions(record_of(logits, labels, "map"), "map", np.arange(20_000), CLASSES)
    assert own.mean() == pytest.approx(metrics.average_precision_score(labels, logits), abs=2e-3)
