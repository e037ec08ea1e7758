"""Held to scikit-learn, and to data on which any leak shows as a score above chance."""

from dataclasses import replace

import numpy as np
import pytest

from halftone.evaluate.learning_curve import cross_validation
from halftone.models.out_of_fold import OutOfFold
from halftone.train import cross_validation as module
from halftone.train.cross_validation import FOLDS, HeadSettings, Pool, cross_validate


def pool(images=240, signal=1.5, width=10, seed=0, multi_label=False, **changes):
    random = np.random.default_rng(seed)
    labels = random.random((images, 3)) < 0.4 if multi_label else random.integers(3, size=images)
    features = random.normal(size=(images, width)).astype(np.float32)
    features[:, :3] += signal * (labels if multi_label else np.eye(3)[labels])
    splits = np.sort(random.choice(3, images, p=[0.7, 0.1, 0.2])).astype(np.uint8)
    ids = np.sort(random.integers(2**63, size=images, dtype=np.uint64))
    return replace(
        Pool(features, labels, 3, splits, ids, np.arange(images), np.zeros(images, bool)), **changes
    )


def test_the_answers_are_scikit_learns():
    # A GPU kit's machine collects this file, and may lack scikit-learn.
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import scale

    data = pool(splits=np.zeros(240, np.uint8))
    answers, features = cross_validate(data, HeadSettings(decay=0.05)), scale(data.features.astype(float))
    for fold in range(FOLDS):
        held = data.ids % FOLDS == fold
        reference = LogisticRegression(C=1 / (0.05 * (~held).sum()), tol=1e-8)
        expected = reference.fit(features[~held], data.labels[~held]).decision_function(features[held])
        found = answers.logits[held]
        assert found - found.mean(1, keepdims=True) == pytest.approx(expected, abs=0.01)
    assert cross_validation(answers, "loss").score.value == pytest.approx(
        (answers.logits.argmax(1) == data.labels).mean(), abs=1e-6
    )


def test_several_labels_get_map_and_survive_the_file(tmp_path):
    from sklearn.metrics import average_precision_score

    cross_validate(data := pool(multi_label=True)).save(tmp_path)
    answers = OutOfFold.load(tmp_path)
    expected = average_precision_score(data.labels, answers.logits)
    assert cross_validation(answers, "loss").score.value == pytest.approx(expected, abs=1e-5)


def test_no_label_reaches_the_head_that_answers_for_it():
    """Neither through the weights, nor through the penalty or the temperature."""
    data = pool()
    before, held = cross_validate(data), data.ids % FOLDS == 3
    after = cross_validate(replace(data, labels=np.where(held, (data.labels + 1) % 3, data.labels)))
    assert (after.logits[held] == before.logits[held]).all() and (after.logits != before.logits).any()
    other_test = cross_validate(replace(data, labels=np.where(data.splits == 2, 0, data.labels)))
    assert (other_test.logits == before.logits).all()


def test_copies_do_not_vouch_for_each_other_even_if_one_was_chosen():
    noise, twice = pool(150, signal=0, width=200), np.arange(300) // 2
    copies = replace(pool(300, seed=1), features=noise.features[twice], labels=noise.labels[twice])
    copies = replace(copies, splits=np.zeros(300, np.uint8))

    def score(**changes):
        return cross_validation(cross_validate(replace(copies, **changes)), "loss").score

    assert score().low > 2 / 3
    for grouped in (score(groups=twice), score(groups=twice, chosen=np.arange(300) % 2 == 0)):
        assert grouped.low < 1 / 3 < grouped.high and grouped.high - grouped.low > 0.14


def test_chosen_labels_are_learnt_from_and_never_scored():
    data = pool(signal=3)
    answers = cross_validate(replace(data, chosen=data.splits == 0))
    assert answers.ids.tolist() == data.ids[data.splits > 0].tolist()
    assert answers.sizes.curve[-1] == answers.sizes.whole == (data.splits == 0).sum()
    assert (answers.predictions == answers.labels).mean() > 0.9


def test_too_little_data_gets_no_forecast_or_no_score_and_much_data_fewer_folds(monkeypatch):
    few = cross_validation(cross_validate(pool(20)), "loss")
    assert few.forecast is None and not few.gains
    assert cross_validate(pool(20, groups=np.zeros(20, int))) is None
    monkeypatch.setattr(module, "ENOUGH_IMAGES", 50)
    assert 50 <= len(cross_validate(pool()).ids) < 100
