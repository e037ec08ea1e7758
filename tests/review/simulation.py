"""Made-up training runs with a known true difference. Run it to print the table in docs/measurements.md."""

import numpy as np

from halftone.review.verdict import Evidence, judge

MARGIN = 0.005
# The threshold's effect on accuracy near 84 %: the normal density at 1.
POINTS_PER_UNIT = 24.2


def simulate(rng, seeds, spreads, images=500, shift=0.0):
    """Two sides' outcomes on a fresh test set. `spreads` and `shift` are in points.

    Most of an image's difficulty is its own, some depends on the recipe and some on the run. On top of that,
    each seed trains a model that is better or worse on all images.
    """
    difficulty = rng.normal(size=images)
    sides = []
    for count, spread, gain in zip(seeds, spreads, (0, shift), strict=True):
        luck = 0.8**0.5 * difficulty + 0.05**0.5 * rng.normal(size=images)
        luck = luck + 0.15**0.5 * rng.normal(size=(count, images))
        sides.append(1.0 * (luck < 1 + (gain + spread * rng.normal(size=(count, 1))) / POINTS_PER_UNIT))
    return tuple(sides)


def evidence(before, after):
    """As for two classes of one size, where a run is nearest to guessing."""
    return Evidence(before, after, leads=(before - 0.5, after - 0.5))


def reviews(trials, variants, seeds, spreads, **options):
    rng = np.random.default_rng(0)
    for _ in range(trials):
        sides = {
            str(variant): evidence(*simulate(rng, seeds, spreads, **options)) for variant in range(variants)
        }
        yield list(judge(sides, MARGIN).values())


def false_alarms(trials, variants, seeds, spreads, **options):
    """The share of reviews in which any variant is called better or worse, though none is."""
    judged = reviews(trials, variants, seeds, spreads, **options)
    return np.mean([any(each.verdict in ("better", "worse") for each in changes) for changes in judged])


def group_coverage(trials, sizes, grouped=True, seeds=1):
    """How often the interval holds the true change of zero, where a group's images mostly move together."""
    rng, groups, covered = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes), 0
    for _ in range(trials):
        difficulty = 0.7 * rng.normal(size=len(sizes))[groups] + 0.3 * rng.normal(size=len(groups))
        before, after = (
            1.0
            * (
                difficulty
                + 0.6 * rng.normal(size=len(sizes))[groups]
                + 0.2 * rng.normal(size=(seeds, len(groups)))
                < 1
            )
            for _ in range(2)
        )
        # With no allowance for seeds, which would hide a fault here.
        change = judge({"a": Evidence(before, after, groups if grouped else None, None)}, MARGIN)["a"]
        covered += change.low <= 0 <= change.high
    return covered / trials


GROUP_SIZES = {
    "50 groups of 20": [20] * 50,
    "10 groups of 50": [50] * 10,
    "40 groups of 1 to 200": np.geomspace(1, 200, 40).astype(int),
}

if __name__ == "__main__":
    for name, sizes in GROUP_SIZES.items():
        print(f"| {name} | {group_coverage(2000, sizes):.1%} | {group_coverage(2000, sizes, False):.1%} |")
    for seeds in [(1, 1), (1, 3), (2, 2), (3, 3), (5, 5)]:
        cells = [
            " / ".join(
                f"{100 * false_alarms(1000, count, seeds, spreads, images=1000):.1f}" for count in (1, 6)
            )
            for spreads in [(0, 0), (1, 1), (3, 3), (3, 1)]
        ]
        print(f"| {seeds[0]} and {seeds[1]} | {' | '.join(cells)} |", flush=True)
