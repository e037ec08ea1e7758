"""The ranking of suspect labels."""

import numpy as np
import pytest

from halftone.audit.suspects import find_label_issues
from tests.features.test_linear import clusters


@pytest.mark.parametrize("multi_label", [False, True])
def test_wrong_labels_rank_first_in_every_split(multi_label):
    (features, truth), wrong = clusters(gap=3), np.arange(5, 240, 20)
    labels = truth.copy()
    labels[wrong] = (truth[wrong] + 1) % 3
    if multi_label:
        labels, truth = np.eye(3, dtype=bool)[labels], np.eye(3, dtype=bool)[truth]
    issues = find_label_issues(features, labels, 3, 180, np.arange(240))
    assert sorted(np.argsort(-issues.scores)[: len(wrong)]) == list(wrong)
    assert (issues.suggested[wrong] == truth[wrong]).all() and (issues.scores[wrong] > 0).all()


def test_test_labels_are_never_learnt_from():
    features, labels = clusters()
    other = np.concatenate([labels[:180], (labels[180:] + 1) % 3])
    first, second = (find_label_issues(features, own, 3, 180, np.arange(240)) for own in (labels, other))
    assert (first.scores[:180] == second.scores[:180]).all()


def test_copies_do_not_vouch_for_each_others_wrong_label():
    features, labels = clusters(gap=1.5)
    features[:12], labels[:12] = features[0], (labels[0] + 1) % 3
    assert (
        find_label_issues(features, labels, 3, 180, np.maximum(np.arange(240), 11)).scores[:12] > 0.8
    ).all()
