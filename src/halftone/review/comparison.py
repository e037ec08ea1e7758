"""Two sides set against each other."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.formats.run_record import RunRecord
from halftone.review.side import Side
from halftone.review.verdict import Change, judge
from halftone.scoring.seeds import SeedRuns, same_machine

CLASSES_LISTED = 3


class ClassMove(NamedTuple):
    name: str
    delta: float  # in the share of its images that were found
    images: int


@dataclass(frozen=True)
class VariantReview:
    before: SeedRuns
    after: SeedRuns
    change: Change
    classes: list[ClassMove]

    @property
    def same_hardware(self) -> bool:
        return same_machine(self.before.records + self.after.records)

    @property
    def timings_comparable(self) -> bool:
        """Emulation's cost differs by format, so it is fair only between runs of the same format."""
        records = self.before.records + self.after.records
        modes = {record.precision if record.training.hardware.emulated else None for record in records}
        return self.same_hardware and len(modes) == 1


@dataclass(frozen=True)
class Comparison:
    before: Side
    after: Side
    margin: float  # a fraction
    variants: dict[str, VariantReview]

    @classmethod
    def of(cls, before: Side, after: Side, margin: float) -> Self:
        shared = [name for name in after.records if name in before.records]
        if not shared:
            raise HalftoneError(
                f"no variant to compare: {before.name} has results for {', '.join(before.records)}, "
                f"and {after.name} for {', '.join(after.records)}"
            )
        outcomes = {}
        for name in shared:
            _require_one_test_set(name, before, after)
            outcomes[name] = _correct(before.records[name]), _correct(after.records[name])
        variants = {
            name: VariantReview(
                SeedRuns(before.records[name]),
                SeedRuns(after.records[name]),
                change,
                _moved_classes(after.records[name][0], *outcomes[name]),
            )
            for name, change in judge(outcomes, margin).items()
        }
        return cls(before, after, margin, variants)

    @property
    def failing(self) -> list[str]:
        """The variants that `--fail-on worse` stops a merge for."""
        return [name for name, variant in self.variants.items() if variant.change.fails_gate(self.margin)]


def _correct(records: list[RunRecord]) -> np.ndarray:
    return np.stack([record.test.outcomes.correct for record in records])


def _require_one_test_set(variant: str, before: Side, after: Side) -> None:
    first = before.records[variant][0]
    for side in (before, after):
        for record in side.records[variant]:
            if (record.test_digest, record.test.images) != (first.test_digest, first.test.images):
                raise HalftoneError(
                    f"{first.run} in {before.name} and {record.run} in {side.name} were scored on "
                    f"different test sets ({first.test.images:,} and {record.test.images:,} images), so they "
                    "cannot be paired: run both with the same dataset, limit and data.* parameters"
                )


def _moved_classes(record: RunRecord, before: np.ndarray, after: np.ndarray) -> list[ClassMove]:
    """Ranked by images, not by share: else a class of two images would always lead."""
    images = record.test.per_class.images
    labels, changes = record.test.outcomes.labels, after.mean(0) - before.mean(0)
    moved = (changes @ labels if labels.ndim == 2 else np.bincount(labels, changes, len(images))).round(9)
    leaders = np.argsort(-np.abs(moved), kind="stable")[:CLASSES_LISTED].tolist()
    return [
        ClassMove(record.classes[index], float(moved[index] / images[index]), images[index])
        for index in leaders
        if moved[index]
    ]
