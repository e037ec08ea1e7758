import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from halftone.review.verdict import judge, verdict_of
from tests.review.simulation import MARGIN, false_alarms, reviews, simulate


def five_percent_within_monte_carlo_error(trials):
    return 0.05 + 2 * (0.05 * 0.95 / trials) ** 0.5


def two_models(gained, lost, images=10_000):
    before = np.arange(images) >= gained
    after = np.arange(images) < images - lost
    return before[None], after[None]


@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (1, 3), (2, 5)])
@pytest.mark.parametrize(("variants", "spread"), [(1, 3), (6, 1)])
def test_seed_noise_is_seldom_called_a_change(seeds, variants, spread):
    assert false_alarms(300, variants, seeds, (spread, spread)) <= five_percent_within_monte_carlo_error(300)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (1, 3), (5, 5)])
def test_even_when_seed_noise_dwarfs_all_other_noise(seeds):
    assert false_alarms(1500, 6, seeds, (6, 6)) <= five_percent_within_monte_carlo_error(1500)


def test_one_seed_a_side_holds_its_level_only_without_seed_noise():
    """The limit that the output and the docs warn of; it also shows that the simulation's noise bites."""
    assert false_alarms(500, 6, (1, 1), (0, 0)) <= five_percent_within_monte_carlo_error(500)
    assert false_alarms(100, 6, (1, 1), (3, 3)) > 0.5


@pytest.mark.parametrize(("seeds", "shift"), [((1, 1), -30), ((2, 2), -60), ((3, 3), -30), ((5, 5), -10)])
def test_a_real_drop_fails_the_gate(seeds, shift):
    changes = [each for review in reviews(20, 6, seeds, (1, 1), shift=shift) for each in review]
    assert np.mean([change.fails_gate(MARGIN) for change in changes]) > 0.9


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.001, 0.02, "better"),
        (-0.02, -0.001, "worse"),
        (-0.004, 0.005, "equivalent"),
        (-0.004, -0.001, "equivalent"),
        (-0.004, 0.006, "inconclusive"),
        (0.0, 0.006, "inconclusive"),
    ],
)
def test_verdicts(low, high, verdict):
    assert verdict_of(low, high, MARGIN) == verdict


@given(seeds=st.integers(1, 4), images=st.integers(1, 50))
def test_identical_outcomes_are_equivalent_even_with_no_margin(seeds, images):
    outcomes = np.random.default_rng(images).random((seeds, images)) < 0.5
    change = judge({"a": (outcomes, outcomes[::-1])}, margin=0)["a"]
    assert (change.verdict, change.delta, change.low, change.high) == ("equivalent", 0, 0, 0)


def test_one_seed_fails_the_gate_only_beyond_the_margin():
    slight, grave = (judge({"a": two_models(100, lost)}, MARGIN)["a"] for lost in (160, 200))
    assert (slight.verdict, grave.verdict) == ("worse", "worse")
    assert grave.high < -MARGIN < slight.high
    assert (slight.fails_gate(MARGIN), grave.fails_gate(MARGIN)) == (False, True)


def test_only_changed_variants_widen_the_intervals():
    pair, unchanged = two_models(100, 132), two_models(0, 0)
    alone = judge({"a": pair}, MARGIN)["a"]
    assert judge({"a": pair, "b": unchanged}, MARGIN)["a"] == alone
    among_six = judge(dict.fromkeys("abcdef", pair), MARGIN)["a"]
    assert (alone.verdict, among_six.verdict) == ("worse", "inconclusive")
    assert among_six.confidence == pytest.approx(1 - 0.05 / 6)


def test_the_seeds_asked_for_settle_it_about_half_the_time_or_more():
    rng, setting = np.random.default_rng(0), {"spreads": (2, 2), "images": 4000, "shift": 2.5}
    first = [judge({"a": simulate(rng, (3, 3), **setting)}, MARGIN)["a"] for _ in range(60)]
    needed = int(np.median([change.seeds_needed for change in first if change.seeds_needed]))
    again = [judge({"a": simulate(rng, (needed, needed), **setting)}, MARGIN)["a"] for _ in range(60)]
    assert 3 < needed < 30
    assert np.mean([change.verdict == "better" for change in first]) < 0.25
    assert np.mean([change.verdict == "better" for change in again]) > 0.4


def test_seeds_are_not_asked_for_when_the_test_set_is_the_limit():
    before, after = (np.repeat(side, 3, axis=0) for side in two_models(20, 21, images=500))
    change = judge({"a": (before, after)}, MARGIN)["a"]
    assert (change.verdict, change.seeds_needed) == ("inconclusive", None)
