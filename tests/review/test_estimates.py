import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import linalg, optimize, special, stats
from statsmodels.stats.contingency_tables import mcnemar

from halftone.review.estimates import Estimate, TwoModels, estimate_change, image_noise, seed_noise
from tests.review.simulation import simulate

counts = st.integers(0, 400)
alphas = st.sampled_from([0.05, 0.05 / 6])


def two_models(gained, lost, images):
    return Estimate((gained - lost) / images, TwoModels(gained, lost, images), ())


def reach(result, alpha):
    low, high = result.confidence_interval(1 - alpha)
    return (high - low) / 2


@given(gained=counts, lost=counts.filter(bool), same=counts)
def test_one_seed_p_value_is_statsmodels_mcnemar(gained, lost, same):
    expected = mcnemar([[same, lost], [gained, 0]], exact=False, correction=False).pvalue
    assert two_models(gained, lost, gained + lost + same).p_value() == pytest.approx(
        expected, rel=1e-6, abs=1e-15
    )


@given(gained=counts.filter(bool), lost=counts.filter(bool), same=counts.filter(bool), alpha=alphas)
def test_one_seed_bounds_are_where_pearsons_test_starts_to_reject(gained, lost, same, alpha):
    """Tango's interval from its definition, with scipy finding the likelihood's peak numerically."""
    observed = np.array([gained, lost, same])
    for bound in TwoModels(gained, lost, observed.sum()).interval(alpha):

        def chances(loss, bound=bound):
            return np.array([loss + bound, loss, 1 - 2 * loss - bound])

        peak = optimize.minimize_scalar(
            lambda loss: -special.xlogy(observed, chances(loss)).sum(),
            bounds=(max(0, -bound), (1 - bound) / 2),
            options={"xatol": 1e-12},
        )
        tested = stats.chisquare(observed, observed.sum() * chances(peak.x), ddof=1)
        assert tested.pvalue == pytest.approx(alpha, rel=1e-4)


def test_one_seed_interval_meets_scipys_paired_t_on_a_large_test_set():
    before, after = simulate(np.random.default_rng(0), (1, 1), (0, 0), images=10_000, shift=1)
    expected = stats.ttest_rel(after[0].astype(float), before[0].astype(float)).confidence_interval()
    assert estimate_change(before, after, trading=None).interval(0.05) == pytest.approx(
        tuple(expected), abs=5e-5
    )


@given(gained=counts, lost=counts, same=counts, alpha=alphas)
@example(gained=1, lost=0, same=0, alpha=0.05)
@example(gained=0, lost=400, same=0, alpha=0.05)
@example(gained=0, lost=0, same=1, alpha=0.05)
@example(gained=0, lost=3, same=50_000, alpha=0.05)
def test_one_seed_interval_and_p_value_tell_one_story(gained, lost, same, alpha):
    images = max(gained + lost + same, 1)
    estimate = two_models(gained, lost, images)
    low, high = estimate.interval(alpha)
    assert -1 <= low <= estimate.delta <= high <= 1
    assert low < high
    assert (low > 0 or high < 0) == (estimate.p_value() < alpha)
    assert TwoModels(lost, gained, images).interval(alpha) == pytest.approx((-high, -low), abs=1e-9)


@given(seeds=st.tuples(st.integers(3, 8), st.integers(3, 8)), luck=st.integers(0, 999), alpha=alphas)
def test_several_seeds_combine_scipys_intervals(seeds, luck, alpha):
    before, after = simulate(np.random.default_rng(luck), seeds, (1, 3), shift=2)
    over_images = stats.ttest_rel(after.mean(0), before.mean(0))
    over_seeds = [stats.ttest_ind(after.mean(1), before.mean(1), equal_var=equal) for equal in (True, False)]

    def half_width(level):
        return math.hypot(reach(over_images, level), max(reach(result, level) for result in over_seeds))

    estimate, delta = estimate_change(before, after), after.mean() - before.mean()
    assert estimate.interval(alpha) == pytest.approx((delta - half_width(alpha), delta + half_width(alpha)))
    assert half_width(estimate.p_value()) == pytest.approx(abs(delta), abs=1e-7)
    assert estimate.p_value() >= max(result.pvalue for result in (over_images, *over_seeds)) - 1e-9


def test_one_seed_against_several_is_students_t():
    before, after = np.array([0.80]), np.array([0.82, 0.85, 0.83])
    (noise,) = seed_noise(before, after)
    assert noise.reach(0.05) == pytest.approx(reach(stats.ttest_ind(after, before), 0.05))


@pytest.mark.parametrize("images", [1, 2, 3])
def test_a_handful_of_images_proves_nothing_even_when_all_seeds_agree(images):
    estimate = estimate_change(np.zeros((3, images)), np.ones((3, images)))
    assert estimate.interval(0.05)[0] < 0
    assert estimate.p_value() > 0.05


@given(sizes=st.lists(st.integers(1, 30), min_size=2, max_size=12))
def test_grouped_degrees_of_freedom_are_bell_and_mccaffreys_by_their_definition(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    residual = np.eye(len(groups)) - 1 / len(groups)
    columns = [
        residual[:, own] @ np.linalg.inv(linalg.sqrtm(residual[np.ix_(own, own)])).sum(1).real
        for own in (groups == group for group in range(len(sizes)))
    ]
    values = np.linalg.eigvalsh(np.inner(columns, columns))
    freedom = image_noise(np.zeros(len(groups)), groups).freedom
    assert freedom == pytest.approx(values.sum() ** 2 / (values**2).sum())


@pytest.mark.parametrize(
    ("sizes", "error", "freedom"),
    [
        ([3, 40], 0.3240526405, 1),
        ([1, 2, 3, 5, 8, 13, 21, 34], 0.2596771895, 3.193211954),
        ([60, *[2, 5, 9] * 12, 30], 0.2254543825, 12.9340801),
    ],
)
def test_uneven_groups_give_what_rs_estimatr_does(sizes, error, freedom):
    """The values are of `lm_robust(y ~ 1, clusters = g, se_type = "CR2")` in its version 1.0.6."""
    groups = np.repeat(np.arange(len(sizes)) + 1, sizes)
    noise = image_noise(np.sin(np.arange(len(groups)) + 1) + np.cos(3 * groups), groups)
    assert (noise.error, noise.freedom) == pytest.approx((error, freedom))


def test_groups_of_one_size_give_scipys_t_interval_over_their_means():
    changes = np.random.default_rng(0).normal(size=(12, 1)) + np.random.default_rng(1).normal(size=(12, 5))
    noise = image_noise(changes.ravel(), np.repeat(np.arange(12) * 7, 5))
    assert noise.reach(0.05) == pytest.approx(reach(stats.ttest_1samp(changes.mean(1), 0), 0.05))
