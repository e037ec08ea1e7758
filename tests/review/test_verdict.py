from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

from halftone.review.estimates import class_trading
from halftone.review.verdict import Evidence, judge, lead_over_guessing, verdict_of
from tests.review.simulation import GROUP_SIZES, MARGIN, false_alarms, group_coverage, reviews, simulate


def five_percent_within_monte_carlo_error(trials):
    return 0.05 + 2 * (0.05 * 0.95 / trials) ** 0.5


def two_models(gained, lost, images=10_000):
    before = np.arange(images) >= gained
    after = np.arange(images) < images - lost
    return Evidence(1.0 * before[None], 1.0 * after[None], trading=None)


@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (1, 3), (2, 5)])
@pytest.mark.parametrize(("variants", "spread"), [(1, 3), (6, 1)])
def test_seed_noise_is_seldom_called_a_change(seeds, variants, spread):
    assert false_alarms(300, variants, seeds, (spread, spread)) <= five_percent_within_monte_carlo_error(300)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [(2, 2), (3, 3), (1, 3), (5, 5)])
def test_even_when_seed_noise_dwarfs_all_other_noise(seeds):
    assert false_alarms(1500, 6, seeds, (6, 6)) <= five_percent_within_monte_carlo_error(1500)


def judged(before, after, labels, trading=0.0):
    """From whether each run got each image right."""
    leads = tuple(
        np.stack([lead_over_guessing(labels, np.where(run, labels, -1)) for run in side])
        for side in (before, after)
    )
    return judge({"a": Evidence(1.0 * before, 1.0 * after, trading=trading, leads=leads)}, MARGIN)["a"]


def one_seed_verdict(before, after, labels):
    return judged(before[None], after[None], labels, class_trading(before, after, labels)).verdict


def test_real_seeds_seldom_raise_an_alarm_and_a_real_loss_is_found():
    """Which of the sample's test images ten seeds of a quick recipe got right, and runs 5 points worse."""
    found = []
    for recipe in ("speedrun", "fast_resnet", "resnet50"):
        with np.load(Path(__file__).with_name("quick_runs.npz")) as stored:
            labels, seeds, worse = stored["labels"], stored[recipe], stored[f"{recipe}_worse"]
        assert 0.045 < seeds.mean() - worse.mean() < 0.055
        same = [one_seed_verdict(*pair, labels) for pair in combinations(seeds, 2)]
        assert len(same) == 45 and same.count("better") + same.count("worse") <= 0.05 * 45
        found += [one_seed_verdict(*pair, labels) == "worse" for pair in product(seeds, worse)]
    assert np.mean(found) >= 0.8


def test_two_classes_may_trade_but_not_collapse():
    labels, place = np.arange(1000) % 2, np.arange(1000) // 2
    balanced = place < 420
    assert one_seed_verdict(balanced, place < np.where(labels, 440, 365), labels) == "inconclusive"
    assert one_seed_verdict(balanced, place < 402, labels) == "worse"
    assert one_seed_verdict(balanced, labels == 1, labels) == "worse"


@pytest.mark.parametrize(
    ("classes", "before", "after", "collapsed"),
    [
        (10, [90], [10], (0, 1)),
        (10, [90], [10, 20], (0, 2)),
        (10, [90], [45, 60], (0, 2)),
        (10, [90, 89], [90, 10], (0, 1)),
        (10, [90, 91, 89], [90, 10, 91], (0, 1)),
        (10, [90] * 5, [90] * 19 + [10], (0, 1)),
        (10, [90, 10, 89], [10, 12, 11], (1, 3)),
        (2, [68, 66, 69], [67, 50, 68], (0, 1)),
        (10, [90, 10, 89], [91, 90, 11], (1, 1)),
        (10, [90, 91], [88, 78], (0, 0)),
        (10, [12], [10, 9], (0, 0)),
    ],
)
def test_a_collapse_fails_the_gate_with_any_number_of_seeds(classes, before, after, collapsed):
    rng = np.random.default_rng(0)
    sides = [np.stack([rng.permutation(1000) < 10 * score for score in side]) for side in (before, after)]
    change = judged(*sides, np.arange(1000) % classes)
    assert (change.collapsed, change.verdict == "worse") == (collapsed, collapsed[1] > collapsed[0])


@pytest.mark.parametrize(("rare", "verdict"), [(30, "worse"), (2, "inconclusive")])
def test_always_giving_the_commonest_class_is_a_collapse_where_the_test_set_can_tell(rare, verdict):
    labels = 1 * (np.arange(300) < rare)
    assert one_seed_verdict(np.arange(300) < 285, labels == 0, labels) == verdict


def test_the_noise_that_would_explain_a_change_is_the_formulas():
    change = judge({"a": two_models(300, 200)._replace(trading=0.0)}, MARGIN)["a"]
    expected = (((0.01 / norm.ppf(0.975)) ** 2 - 500 / 10_000**2) / 2) ** 0.5
    assert (change.verdict, change.explaining_noise) == ("inconclusive", pytest.approx(expected, rel=0.01))


@pytest.mark.parametrize("sizes", GROUP_SIZES)
def test_intervals_hold_when_images_come_in_groups(sizes):
    assert group_coverage(500, GROUP_SIZES[sizes]) >= 0.92
    assert group_coverage(60, GROUP_SIZES[sizes], grouped=False) < 0.8


def test_less_loss_is_better():
    before = np.random.default_rng(0).exponential(2, (1, 500))
    change = judge({"a": Evidence(before + 1.5, before, is_loss=True)}, MARGIN)["a"]
    assert (change.verdict, change.delta) == ("better", pytest.approx(-1.5)) and change.low < change.delta


@pytest.mark.parametrize(("seeds", "shift"), [((1, 1), -30), ((2, 2), -60), ((3, 3), -30), ((5, 5), -10)])
def test_a_real_drop_fails_the_gate(seeds, shift):
    changes = [each for review in reviews(20, 6, seeds, (1, 1), shift=shift) for each in review]
    assert np.mean([change.verdict == "worse" for change in changes]) > 0.9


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


def test_other_models_with_the_same_outcomes_on_few_images_are_not_equivalent():
    change = judge({"a": two_models(0, 0, images=20)}, MARGIN)["a"]
    assert change.verdict == "inconclusive" and change.low < -0.1 < 0.1 < change.high


def test_only_changed_variants_widen_the_intervals():
    pair, unchanged = two_models(100, 132), two_models(0, 0)._replace(identical=True)
    alone = judge({"a": pair}, MARGIN)["a"]
    assert judge({"a": pair, "b": unchanged}, MARGIN)["a"] == alone
    among_six = judge(dict.fromkeys("abcdef", pair), MARGIN)["a"]
    assert (alone.verdict, among_six.verdict) == ("worse", "inconclusive")
    assert among_six.confidence == pytest.approx(1 - 0.05 / 6)


def test_the_seeds_asked_for_settle_it_about_half_the_time_or_more():
    rng, setting = np.random.default_rng(0), {"spreads": (2, 2), "images": 4000, "shift": 2.5}
    first = [judge({"a": Evidence(*simulate(rng, (3, 3), **setting))}, MARGIN)["a"] for _ in range(60)]
    needed = int(np.median([change.seeds_needed for change in first if change.seeds_needed]))
    again = [
        judge({"a": Evidence(*simulate(rng, (needed, needed), **setting))}, MARGIN)["a"] for _ in range(60)
    ]
    assert 3 < needed < 30
    assert np.mean([change.verdict == "better" for change in first]) < 0.25
    assert np.mean([change.verdict == "better" for change in again]) > 0.4


def test_seeds_are_not_asked_for_when_the_test_set_is_the_limit():
    before, after = (np.repeat(side, 3, axis=0) for side in two_models(20, 21, images=500)[:2])
    change = judge({"a": Evidence(before, after)}, MARGIN)["a"]
    assert (change.verdict, change.seeds_needed) == ("inconclusive", None)
