"""Losses, weights and metrics, held to scikit-learn and to their formulas."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight

from halftone.data.loader.sampling import balanced_order
from halftone.evaluate.run_record import LabelSets
from halftone.evaluate.scores import score
from halftone.metrics import judging_metric, measure
from halftone.task import MULTI_LABEL, SINGLE_LABEL

seeds = st.integers(0, 2**32 - 1)


def multi_label(seed, images=60, classes=4):
    """Rounded, so that scores tie."""
    random = np.random.default_rng(seed)
    labels = random.random((images, classes)) < 0.3
    labels[:6], labels[6:12] = True, False
    return (random.normal(size=labels.shape) + 1.5 * labels - 1).round(1).astype(np.float32), labels


@given(seeds)
def test_multi_label_metrics(seed):
    logits, labels = multi_label(seed)
    shares, thresholds = 1 / (1 + np.exp(-logits.astype(float))), [0.31, 0.51, 0.61, 0.71]
    assert measure(logits, labels, thresholds) == pytest.approx(
        {
            "loss": metrics.log_loss(labels.ravel(), shares.ravel()),
            "map": metrics.average_precision_score(labels, logits),
            "top1": metrics.accuracy_score(labels, shares > thresholds),
            "macro_f1": metrics.f1_score(labels, shares > thresholds, average="macro"),
        }
    )


@given(seeds)
def test_balanced_metrics_leave_out_a_class_with_no_image(seed):
    random = np.random.default_rng(seed)
    labels = np.concatenate([[0, 1, 3], random.choice([0, 1, 3], 50, p=[0.8, 0.15, 0.05])])
    logits = random.normal(size=(len(labels), 4)).astype(np.float32)
    found, kept = measure(logits, labels, None), {"labels": [0, 1, 3], "average": "macro"}
    assert found["balanced_top1"] == pytest.approx(metrics.recall_score(labels, logits.argmax(1), **kept))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(labels, logits.argmax(1), **kept))


@given(seeds)
def test_no_threshold_gives_a_better_f1_than_the_chosen_one(seed):
    logits, labels = multi_label(seed)
    chosen = MULTI_LABEL.decide(logits, MULTI_LABEL.choose_thresholds(logits, labels))
    for scores, flags, given_to in zip(logits.T, labels.T, chosen.T, strict=True):
        precision, recall, _ = metrics.precision_recall_curve(flags, scores)
        best = (2 * precision * recall / (precision + recall + 1e-12)).max()
        assert metrics.f1_score(flags, given_to) == pytest.approx(best)


def test_a_rare_label_keeps_the_usual_threshold():
    logits, labels = multi_label(0)
    labels[2:, 0] = False
    assert MULTI_LABEL.choose_thresholds(logits, labels)[0] == 0.5


@given(seeds, st.integers(2, 11))
def test_a_record_keeps_every_multi_label_answer(seed, classes):
    logits, labels = multi_label(seed, 13, classes)
    scores = score(logits, labels, thresholds=[0.52] * classes)
    outcomes = type(scores).model_validate_json(scores.model_dump_json()).outcomes
    assert isinstance(outcomes, LabelSets)
    assert (outcomes.labels == labels).all() and (outcomes.predictions == (logits > 0.08)).all()
    assert outcomes.correct.mean() == scores.top1


def test_weighted_losses():
    labels = np.array([0] * 8 + [1] * 3 + [2])
    weights = SINGLE_LABEL.class_weights(labels, 3)
    assert weights == pytest.approx(compute_class_weight("balanced", classes=np.arange(3), y=labels))
    logits = torch.randn(12, 3, generator=torch.Generator().manual_seed(0))
    losses = SINGLE_LABEL.tensor_losses(
        logits, torch.from_numpy(labels), class_weights=torch.from_numpy(weights)
    )
    expected = metrics.log_loss(labels, logits.double().softmax(1), sample_weight=weights[labels])
    assert losses.mean().item() == pytest.approx(expected)

    scores, flags = multi_label(0)
    weights = MULTI_LABEL.class_weights(flags, 4)
    assert weights * flags.sum(0) == pytest.approx((~flags).sum(0))
    shares, targets = 1 / (1 + np.exp(-scores)), np.where(flags, 0.95, 0.05)
    expected = -(weights * targets * np.log(shares) + (1 - targets) * np.log(1 - shares)).mean(1)
    tensors = map(torch.from_numpy, (scores, flags))
    assert MULTI_LABEL.tensor_losses(
        *tensors, 0.1, "all", torch.from_numpy(weights)
    ).numpy() == pytest.approx(expected, rel=1e-5)


@given(seeds)
def test_balanced_sampling_gives_each_class_its_share_and_each_image_its_turn(seed):
    labels = np.repeat([0, 1, 2], [270, 24, 6])
    rows = balanced_order(seed, 0, SINGLE_LABEL.sampling_shares(labels))
    turns = np.bincount(rows, minlength=300)
    assert set(turns[:270]) == {0, 1} and set(turns[270:294]) <= {4, 5} and set(turns[294:]) <= {16, 17}
    assert np.abs(np.bincount(labels[rows]) - 100).max() <= 12
    assert (rows != balanced_order(seed, 1, SINGLE_LABEL.sampling_shares(labels))).any()


@pytest.mark.parametrize(
    ("task", "balance", "asked", "expected"),
    [
        (SINGLE_LABEL, "none", None, "top1"),
        (SINGLE_LABEL, "loss", None, "balanced_top1"),
        (MULTI_LABEL, "none", None, "map"),
        (MULTI_LABEL, "loss", None, "map"),
        (MULTI_LABEL, "none", "loss", "loss"),
    ],
)
def test_a_probe_is_judged_by_its_tasks_score_unless_the_user_asks_for_loss(task, balance, asked, expected):
    assert judging_metric("loss", task, balance, {"training": {"metric": asked}}) == expected
