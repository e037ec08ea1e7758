"""The fitted head and the ranking of labels, held to scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import from_numpy

from halftone.audit.suspects import doubt_labels
from halftone.data.balance import class_weights
from halftone.features.linear import Regression


def clusters(images=240, gap=1.0):
    random = np.random.default_rng(0)
    labels = random.choice(3, images, p=[0.6, 0.3, 0.1])
    features = random.normal(size=(images, 20)) + gap * random.normal(size=(3, 20))[labels]
    return (features * random.uniform(1, 4, 20) + 5).astype(np.float32), labels


def reference(features, labels, decay, **options):
    scaled = StandardScaler().fit_transform(features.astype(float))
    model = LogisticRegression(C=1 / (decay * len(labels)), tol=1e-9, max_iter=2000, **options)
    return model.fit(scaled, labels).predict_proba(scaled)


@pytest.mark.parametrize("balanced", [False, True])
def test_each_head_on_the_path_is_the_logistic_regression(balanced):
    (features, labels), decays = clusters(gap=0.3), (1.0, 0.03, 0.001)
    weights = class_weights(labels, 3) if balanced else None
    for decay, head in zip(decays, Regression(features, 3).path(labels, decays, None, weights), strict=True):
        expected = reference(features, labels, decay, class_weight="balanced" if balanced else None)
        assert from_numpy(head.logits(features)).softmax(1).numpy() == pytest.approx(expected, abs=5e-3)


def test_each_label_of_several_has_a_regression_of_its_own():
    features, labels = clusters(gap=0.3)
    flags = np.stack([labels == 0, labels < 2], 1)
    (head,) = Regression(features, 2).path(flags, (0.05,))
    expected = np.stack([reference(features, own, 0.05)[:, 1] for own in flags.T], 1)
    assert from_numpy(head.logits(features)).sigmoid().numpy() == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("multi_label", [False, True])
def test_wrong_labels_rank_first_in_every_split(multi_label):
    (features, truth), wrong = clusters(gap=3), np.arange(5, 240, 20)
    labels = truth.copy()
    labels[wrong] = (truth[wrong] + 1) % 3
    if multi_label:
        labels, truth = np.eye(3, dtype=bool)[labels], np.eye(3, dtype=bool)[truth]
    doubts = doubt_labels(features, labels, 3, 180, np.arange(240))
    assert sorted(np.argsort(-doubts.scores)[: len(wrong)]) == list(wrong)
    assert (doubts.suggested[wrong] == truth[wrong]).all() and (doubts.scores[wrong] > 0).all()


def test_test_labels_are_never_learnt_from():
    features, labels = clusters()
    other = np.concatenate([labels[:180], (labels[180:] + 1) % 3])
    first, second = (doubt_labels(features, own, 3, 180, np.arange(240)) for own in (labels, other))
    assert (first.scores[:180] == second.scores[:180]).all()


def test_copies_do_not_vouch_for_each_others_wrong_label():
    features, labels = clusters(gap=1.5)
    features[:12], labels[:12] = features[0], (labels[0] + 1) % 3
    assert (doubt_labels(features, labels, 3, 180, np.maximum(np.arange(240), 11)).scores[:12] > 0.8).all()
