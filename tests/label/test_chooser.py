"""Which photos are asked for, held to scikit-activeml and to known answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from halftone.label.chooser import SHORTLIST, Chooser, margins_of
from halftone.label.learner import Learner


def blobs(sizes, spread=0.05):
    random = np.random.default_rng(0)
    kinds = np.repeat(np.arange(len(sizes)), sizes)
    features = random.normal(size=(len(sizes), 30))[kinds] + spread * random.normal(size=(len(kinds), 30))
    return features.astype(np.float32), kinds


def chooser(features, training=None, copies=None):
    rows = np.arange(len(features))
    return Chooser(
        features,
        rows >= 0 if training is None else training,
        rows if copies is None else copies,
        list(map(str, rows)),
    )


def test_the_first_photos_are_the_centres_of_the_clusters():
    features, kinds = blobs([40, 40, 40])
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    centres = [np.linalg.norm(unit - unit[kinds == kind].mean(0), axis=1).argmin() for kind in range(3)]
    assert sorted(chooser(features).choose(3, kinds >= 0, kinds < 0, None).central) == centres


@pytest.mark.filterwarnings("ignore")
def test_margins_and_farthest_photos_are_those_of_scikit_activeml():
    from skactiveml.pool import CoreSet, uncertainty_scores

    features, _ = blobs([100] * 4, spread=1)
    probabilities = np.random.default_rng(1).dirichlet(np.ones(4), 400)
    margins, labelled = margins_of(probabilities, False), np.arange(400) % 10 == 0
    reference = uncertainty_scores(probabilities, method="margin_sampling")
    assert margins == pytest.approx(1 - reference)

    choice = chooser(features).choose(36, ~labelled, labelled, margins)
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    assert choice.unusual == CoreSet().query(unit, np.where(labelled, 0, np.nan), batch_size=3).tolist()
    uncertain = [row for row in np.argsort(-reference) if not labelled[row] and row not in choice.unusual]
    assert len(choice.central) == 33 and set(choice.central) <= set(uncertain[: SHORTLIST * 33])


def test_a_class_that_nobody_has_seen_is_found_although_the_head_is_sure_of_it():
    features, kinds = blobs([200, 200, 3], spread=0.3)
    labelled, margins = (np.arange(403) % 20 == 0) & (kinds < 2), (kinds == 2) * 1.0
    choice = chooser(features).choose(12, ~labelled, labelled, margins)
    assert kinds[choice.unusual].tolist() == [2] and 2 not in kinds[choice.central]


@given(st.integers(1, 70), st.integers(0, 1000))
def test_held_out_photos_are_never_chosen_and_copies_are_asked_for_once(count, seed):
    random, (features, _) = np.random.default_rng(seed), blobs([30, 30], spread=1)
    training, labelled, copies = random.random(60) < 0.7, random.random(60) < 0.3, random.integers(0, 50, 60)
    choosing = chooser(features, training, copies)
    choice, blind = (choosing.choose(count, ~labelled, labelled, m) for m in (random.random(60), None))
    chosen = choice.central + choice.unusual
    assert len({*chosen, *choice.random}) == len(chosen + choice.random) == min(count, (~labelled).sum())
    assert training[chosen].all() and not training[choice.random].any()
    assert not labelled[chosen + choice.random].any() and choice.random == blind.random
    new = set(copies[training & ~labelled]) - set(copies[labelled])
    assert len(set(copies[chosen]) & new) == min(len(chosen), len(new))


def test_the_score_is_wilsons_on_held_out_photos_and_skipping_cannot_raise_its_low_end():
    from statsmodels.stats.proportion import proportion_confint

    features, kinds = blobs([100, 100], spread=4)
    training, everyone = np.arange(200) % 2 == 0, np.ones(200, bool)
    learner = Learner(features, training, np.arange(200))
    logits = learner.logits(kinds, everyone, ["a", "b"])
    assert learner.logits(np.where(training, kinds, 0), everyone, ["a", "b"]) == pytest.approx(
        logits, abs=0.01
    )
    wrong = (logits.argmax(1) != kinds) & ~training
    score = learner.score(logits, kinds, everyone, ~everyone)
    assert wrong.sum() > 5 and (score.photos, score.value) == (100, pytest.approx(1 - wrong.sum() / 100))
    assert (score.low, score.high) == pytest.approx(
        proportion_confint(100 - wrong.sum(), 100, method="wilson")
    )
    flattered = learner.score(logits, kinds, ~wrong, wrong)
    assert (flattered.value, flattered.skipped, flattered.low) == (1, wrong.sum(), pytest.approx(score.low))
