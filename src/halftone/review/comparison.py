"""Two sides set against each other."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from halftone.core.errors import HalftoneError
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.seeds import SeedRuns
from halftone.review.contributions import answers_on, can_give, contributions, lead_over_guessing
from halftone.review.estimates import class_trading
from halftone.review.pairing import Pairing, pair
from halftone.review.side import Side
from halftone.review.verdict import Change, Evidence, judge
from halftone.split_metrics import class_counts

CLASSES_LISTED = 3


class ClassMove(NamedTuple):
    name: str
    delta: float  # in the share of its images that were found
    images: int


@dataclass(frozen=True)
class VariantReview:
    before: SeedRuns
    after: SeedRuns
    pairing: Pairing
    metric: str
    change: Change

    def scores(self, metric: str) -> list[float]:
        """Each side's, on the paired images."""
        return [float(side.mean()) for side in _contributions(self.before, self.after, self.pairing, metric)]

    @property
    def top1_of_new(self) -> float | None:
        new = self.pairing.new
        return (
            float(np.mean([own.test.outcomes.correct[new] for own in self.after.records]))
            if len(new)
            else None
        )

    @property
    def classes(self) -> list[ClassMove]:
        """Ranked by images, not by share: else a class of two images would always lead."""
        pairing = self.pairing
        images, found_before = _found(self.before, pairing.before, pairing.classes)
        moved = (_found(self.after, pairing.after, pairing.classes)[1] - found_before).round(9)
        return [
            ClassMove(pairing.classes[index], float(moved[index] / images[index]), int(images[index]))
            for index in np.argsort(-np.abs(moved), kind="stable")[:CLASSES_LISTED].tolist()
            if moved[index]
        ]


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
        pairings, parts = dict[tuple[str | None, ...], Pairing](), {}
        for name in shared:
            old, new = SeedRuns(before.records[name]), SeedRuns(after.records[name])
            records = old.records + new.records
            key = tuple(digest for own in records for digest in (own.data_digest, own.test_digest))
            if key not in pairings:
                pairings[key] = pair(name, before, after)
            wanted = (after.metric_of(new.main), "map", "top1")
            metric = next(own for own in wanted if all(can_give(record, own) for record in records))
            parts[name] = old, new, pairings[key], metric
        changes = judge({name: _evidence(*own) for name, own in parts.items()}, margin)
        return cls(
            before, after, margin, {name: VariantReview(*parts[name], changes[name]) for name in shared}
        )

    @property
    def failing(self) -> list[str]:
        """The variants that `--fail-on worse` stops a merge for."""
        return [name for name, variant in self.variants.items() if variant.change.verdict == "worse"]


def _contributions(old: SeedRuns, new: SeedRuns, pairing: Pairing, metric: str) -> list[np.ndarray]:
    return [
        np.stack([contributions(record, metric, rows, pairing.classes) for record in runs.records])
        for runs, rows in ((old, pairing.before), (new, pairing.after))
    ]


def _evidence(old: SeedRuns, new: SeedRuns, pairing: Pairing, metric: str) -> Evidence:
    before, after = _contributions(old, new, pairing, metric)
    records = old.records + new.records
    has_digests = all(record.model_digest for record in records)

    def model(record: RunRecord) -> str:
        # Earlier records have no digest, but two models hardly agree on the loss to six digits.
        return str(record.model_digest if has_digests else (record.test.loss, record.test.outcomes))

    identical = sorted(map(model, old.records)) == sorted(map(model, new.records))
    identical = identical and bool(np.allclose(before.mean(0), after.mean(0)))
    trading = None if all(record.is_probe for record in records) else _trading(old.main, new.main, pairing)
    leads = _leads(old, pairing.before, pairing.classes), _leads(new, pairing.after, pairing.classes)
    return Evidence(before, after, pairing.groups, trading, identical, metric == "loss", leads)


def _leads(runs: SeedRuns, rows: np.ndarray, classes: list[str]) -> np.ndarray:
    return np.stack([lead_over_guessing(*answers_on(record, rows, classes)) for record in runs.records])


def _trading(old: RunRecord, new: RunRecord, pairing: Pairing) -> float:
    if new.task == "multi_label":  # whose labels do not compete
        return 0.0
    before, after = old.test.outcomes, new.test.outcomes
    return class_trading(
        before.correct[pairing.before], after.correct[pairing.after], after.labels[pairing.after]
    )


def _found(runs: SeedRuns, rows: np.ndarray, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """For each of `classes`, its images among these rows, and how many of them were found on average."""
    counts = [class_counts(*answers_on(own, rows, classes), len(own.classes)) for own in runs.records]
    numbers = {name: number for number, name in enumerate(runs.main.classes)}
    order = slice(None) if runs.main.task == "multi_label" else [numbers[name] for name in classes]
    return counts[0].images[order], np.mean([own.found[order] for own in counts], axis=0)
