from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from halftone.data.prepare.splits import SplitRules, apply_limit, assign_splits, limit_draws
from halftone.data.readers.samples import Sample

CUTS = {"val": 0.1, "test": 0.2}
SEEDS = st.integers(0, 1000)


def samples_of(sizes):
    return [Sample(f"{label}/{n}", str(label), None) for label, size in enumerate(sizes) for n in range(size)]


def homes(samples, rules):
    return {samples[row].name: split for split, rows in assign_splits(samples, rules).items() for row in rows}


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.none() | st.sampled_from("pqrstu"), st.integers(0, 40))),
    SEEDS,
    st.booleans(),
)
def test_every_sample_has_one_split_shared_with_its_group_and_copies(rows, seed, exact):
    samples = [Sample(str(n), label, None, group=group) for n, (label, group, _) in enumerate(rows)]
    digests = [bytes([pixels]) for *_, pixels in rows]
    splits = assign_splits(samples, SplitRules(CUTS, seed, exact), digests)
    assert sorted(row for members in splits.values() for row in members) == list(range(len(rows)))
    assert {samples[row].label for row in splits["train"]} == {sample.label for sample in samples}
    home = {}
    for split, members in splits.items():
        for row in members:
            for tie in filter(None, (samples[row].group, digests[row])):
                assert home.setdefault(tie, split) == split


@given(st.lists(st.integers(20, 150), min_size=2, max_size=4), SEEDS)
def test_exact_splits_give_each_class_its_share(sizes, seed):
    samples = samples_of(sizes)
    splits = assign_splits(samples, SplitRules(CUTS, seed, exact=True))
    for split, share in CUTS.items():
        counts = Counter(samples[row].label for row in splits[split])
        assert [counts[str(n)] for n in range(len(sizes))] == pytest.approx(
            [share * s for s in sizes], abs=0.51
        )


def test_stable_splits_give_each_class_about_its_share():
    samples = samples_of([2000, 2000])
    splits = assign_splits(samples, SplitRules(CUTS, 0, exact=False))
    for split, share in CUTS.items():
        counts = Counter(samples[row].label for row in splits[split])
        assert list(counts.values()) == pytest.approx([2000 * share] * 2, abs=55)  # three deviations


@given(st.lists(st.integers(60, 90), min_size=2, max_size=3), st.integers(1, 80), SEEDS)
def test_stable_splits_survive_growth(sizes, more, seed):
    rules = SplitRules(CUTS, seed, exact=False)
    grown = [size + more for size in sizes] + [more]
    assert homes(samples_of(sizes), rules).items() <= homes(samples_of(grown), rules).items()


@given(st.lists(st.integers(1, 30), min_size=2, max_size=4), SEEDS, st.booleans())
def test_the_order_of_the_files_changes_nothing(sizes, seed, exact):
    samples, rules = samples_of(sizes), SplitRules(CUTS, seed, exact)
    assert homes(samples, rules) == homes(samples[::-1], rules)


@pytest.mark.parametrize("exact", [False, True])
def test_the_seed_changes_the_split_but_val_fraction_leaves_test_alone(exact):
    samples = samples_of([100, 100])
    usual = assign_splits(samples, SplitRules(CUTS, 0, exact))
    assert assign_splits(samples, SplitRules(CUTS, 1, exact))["test"] != usual["test"]
    without_val = assign_splits(samples, SplitRules({**CUTS, "val": 0}, 0, exact))
    assert (without_val["test"], without_val["val"]) == (usual["test"], [])


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.integers(1, 120), SEEDS)
def test_limit_draws_evenly_and_keeps_the_order(sizes, limit, seed):
    samples = samples_of(sizes)
    everything = {"train": list(range(len(samples)))}
    rows = apply_limit(samples, everything, limit, limit_draws(samples, seed))["train"]
    assert len(rows) == min(limit, len(samples))
    assert rows == sorted(set(rows))
    assert set(rows) <= set(apply_limit(samples, everything, limit + 7, limit_draws(samples, seed))["train"])
    counts = Counter(samples[row].label for row in rows)
    for label, size in enumerate(sizes):
        assert counts[str(label)] >= min(size, max(counts.values()) - 1)
