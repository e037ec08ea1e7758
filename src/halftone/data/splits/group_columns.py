"""Finds columns that look like a patient or a sender, whose images a split should keep together."""

from collections.abc import Sequence
from dataclasses import dataclass

from halftone.data.readers.columns import may_name_groups
from halftone.data.readers.samples import Sample, Source

# With fewer values, a column cannot fill three splits.
_FEWEST_GROUPS = 3


@dataclass(frozen=True)
class LikelyGroups:
    column: str
    groups: int
    test_images: int
    # The test images whose group also has an image in train.
    in_train: int

    def __str__(self) -> str:
        return (
            f"Column {self.column!r} looks like a group of related images: {self.in_train:,} of "
            f"{self.test_images:,} test images ({100 * self.in_train / self.test_images:.0f} %) have their "
            f"{self.column} in train, so the score may not hold for a new one. Set data.group_column to "
            f"{self.column!r} to keep each of its {self.groups:,} groups in one split."
        )


def likely_groups(source: Source, train: Sequence[Sample], test: Sequence[Sample]) -> list[LikelyGroups]:
    """The columns whose groups lie on both sides, the one with the most test images affected first."""
    found = []
    for column in source.columns:
        if column in source.label_columns or not may_name_groups(column):
            continue
        cells = source.columns[column]
        pairs = {(cells[s.name], s.labels) for s in (*train, *test) if cells.get(s.name)}
        groups = {group for group, _ in pairs}
        # A column such as `plant_id` may only number the classes.
        if len(groups) < _FEWEST_GROUPS or len(groups) == len(pairs) == len({own for _, own in pairs}):
            continue
        trained_on = groups.intersection(cells.get(sample.name) for sample in train)
        if shared := sum(cells.get(sample.name) in trained_on for sample in test):
            found.append(LikelyGroups(column, len(groups), len(test), shared))
    return sorted(found, key=lambda one: (-one.in_train, -one.groups))
