"""Made-up training runs with a known true difference. Run it to print the table in docs/review.md."""

import numpy as np

from halftone.review.verdict import judge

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
        sides.append(luck < 1 + (gain + spread * rng.normal(size=(count, 1))) / POINTS_PER_UNIT)
    return tuple(sides)


def reviews(trials, variants, seeds, spreads, **options):
    rng = np.random.default_rng(0)
    for _ in range(trials):
        sides = {str(variant): simulate(rng, seeds, spreads, **options) for variant in range(variants)}
        yield list(judge(sides, MARGIN).values())


def false_alarms(trials, variants, seeds, spreads, **options):
    """The share of reviews in which any variant is called better or worse, though none is."""
    judged = reviews(trials, variants, seeds, spreads, **options)
    return np.mean([any(each.verdict in ("better", "worse") for each in changes) for changes in judged])


if __name__ == "__main__":
    for seeds in [(1, 1), (1, 3), (2, 2), (3, 3), (5, 5)]:
        cells = [
            " / ".join(
                f"{100 * false_alarms(1000, count, seeds, spreads, images=1000):.1f}" for count in (1, 6)
            )
            for spreads in [(0, 0), (1, 1), (3, 3), (3, 1)]
        ]
        print(f"| {seeds[0]} and {seeds[1]} | {' | '.join(cells)} |", flush=True)
