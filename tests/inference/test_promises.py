"""The method behind `--accept`, on answers whose true precision is known."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mapie.risk_control import BinaryClassificationController, risks
from scipy.stats import binomtest

from halftone.core.errors import HalftoneError
from halftone.inference.promises import find_promise, labels_needed, promise, sequence
from halftone.models.held_out import HeldOutAnswers, answer_confidence, one_of_each_group


def drawn(random, photos, worst=0.3, boast=1.0, share=1.0):
    """The chance of an error is `worst` × u³ for a uniform u. The model claims `boast` times less."""
    doubt = worst * random.random(photos) ** 3
    return HeldOutAnswers.of(1 - doubt / boast, random.random(photos) > doubt, share)


@pytest.mark.filterwarnings("ignore:Fixed sequence testing requires")
@pytest.mark.parametrize("seed", range(6))
def test_mapies_fixed_sequence_test_accepts_the_same_answers(seed, monkeypatch):
    def counted_exactly(*arguments, measure=risks.precision.get_value_and_effective_sample_size):
        # MAPIE counts errors as ceil(photos × risk), where the last bit of a float often adds one.
        risk, photos = measure(*arguments)
        return max(0, risk - 1e-12), photos

    monkeypatch.setattr(risks.precision, "get_value_and_effective_sample_size", counted_exactly)
    answers = drawn(np.random.default_rng(seed), 900)
    confidence, found = answers.confidence, promise(answers, 0.96)
    controller = BinaryClassificationController(
        lambda sure: np.column_stack([1 - sure, sure]),
        "precision",
        0.96,
        confidence_level=0.9,
        list_predict_params=confidence[sequence(confidence, 0.96) - 1],
        fwer_method="fixed_sequence",
    ).calibrate(confidence, answers.right.astype(int))
    assert found.accepted == (confidence >= controller.valid_predict_params.min()).sum() < 900
    assert found.accepted == (confidence >= found.threshold).sum()


@pytest.mark.parametrize("boast", [1, 5])
def test_at_most_one_promise_in_ten_is_broken_even_by_an_overconfident_model(boast):
    random = np.random.default_rng(0)
    made = [one for _ in range(300) if (one := find_promise(drawn(random, 600, boast=boast), 0.95))]
    # Of all answers, those with u below `reach` are accepted, and 0.3 × reach³ / 4 of them are wrong.
    reach = np.array([((1 - one.threshold) * boast / 0.3) ** (1 / 3) for one in made])
    assert 0 < (0.3 * reach**3 / 4 > 0.05).sum() <= 30
    assert reach.sum() / 300 > 0.7  # 0.87 is possible


@given(st.integers(0, 10**6), st.integers(0, 400), st.sampled_from([0.5, 0.8, 0.9, 0.98]), st.integers(1, 4))
def test_every_promise_passes_the_binomial_test_also_with_ties(seed, photos, precision, digits):
    random = np.random.default_rng(seed)
    doubt = (0.4 * random.random(photos) ** 3).round(digits)
    answers = HeldOutAnswers.of(1 - doubt, random.random(photos) > doubt)
    if found := find_promise(answers, precision):
        right = answers.right[answers.confidence >= found.threshold]
        assert (len(right), (~right).sum()) == (found.accepted, found.wrong)
        assert binomtest(int(right.sum()), len(right), precision, "greater").pvalue <= 0.1
    else:
        with pytest.raises(HalftoneError, match="cannot support"):
            promise(answers, precision)


@pytest.mark.parametrize(("precision", "fewest"), [(0.95, 45), (0.98, 114), (0.99, 230)])
def test_the_fewest_photos_that_can_support_a_promise(precision, fewest):
    def flawless(photos):
        return HeldOutAnswers.of(np.ones(photos), np.ones(photos, bool))

    assert find_promise(flawless(fewest), precision).coverage == 1
    assert find_promise(flawless(fewest - 1), precision) is None
    assert fewest <= 10 + labels_needed(flawless(10), precision) < 1.3 * fewest


def test_with_the_labels_that_a_refusal_asks_for_the_promise_is_usually_made():
    random, made = np.random.default_rng(0), []
    for _ in range(40):
        with pytest.raises(
            HalftoneError, match="100 held-out photos cannot support a promise of 98%"
        ) as error:
            promise(drawn(random, 100, share=0.2), 0.98)
        if asked := re.search(r"about ([\d,]+) more labels", str(error.value)):
            photos = 100 + int(asked[1].replace(",", "")) // 5
            made.append((photos, find_promise(drawn(random, photos), 0.98) is not None))
    photos, passed = np.array(made).T
    assert len(made) > 30 and passed.mean() > 0.6 and np.median(photos) < 600


def test_a_model_whose_surest_answers_are_wrong_is_not_sent_for_more_labels():
    with pytest.raises(HalftoneError, match="takes a better model"):
        promise(HeldOutAnswers.of(np.linspace(1, 0.99, 1000), np.arange(1000) % 10 > 0), 0.98)


@pytest.mark.parametrize("precision", [98, 98.0, 1.0, 0.0, -0.5, float("nan"), True, "0.98"])
def test_a_precision_that_is_no_share_is_refused(precision):
    with pytest.raises(HalftoneError, match=r"such as 0\.98"):
        promise(drawn(np.random.default_rng(0), 500), precision)


def test_with_several_labels_the_whole_set_must_be_right():
    logits = np.log(np.array([[9, 1 / 4, 2 / 3]]))  # 0.9, 0.2 and 0.4; the last has a low threshold
    assert answer_confidence(logits, np.array([[True, False, True]])) == pytest.approx(0.9 * 0.8 * 0.4)
    assert answer_confidence(np.log([[1, 3]]), np.array([1])) == pytest.approx(0.75)


def test_copies_count_once():
    groups = np.arange(300) // 3
    rows = one_of_each_group(groups, 300)
    assert groups[rows].tolist() == list(range(100)) and set(rows % 3) == {0, 1, 2}
