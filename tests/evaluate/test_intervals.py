import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.proportion import proportion_confint

from halftone.evaluate.intervals import wilson_interval


@given(right=st.integers(0, 10_000), wrong=st.integers(0, 10_000))
def test_wilson_interval_agrees_with_statsmodels(right, wrong):
    images = max(right + wrong, 1)
    low, high = wilson_interval(right / images, images)
    assert (low, high) == pytest.approx(proportion_confint(right, images, method="wilson"), abs=1e-12)
    assert 0 <= low <= right / images <= high <= 1
