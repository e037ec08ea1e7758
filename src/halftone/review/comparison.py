"""Two revisions compared, variant by variant."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from halftone.core.errors import HalftoneError
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.seeds import SeedRuns
from halftone.metrics import WITH_LOSS, class_counts
from halftone.review.estimates import class_trading
from halftone.review.pairing import Pairing, pair
from halftone.review.results import RevisionResults
from halftone.review.verdict import Change, Evidence, judge, lead_over_guessing

CLASSES_LISTED = 3


@dataclass(frozen=True)
class VariantReview:
    before: SeedRuns
    after: SeedRuns
    pairing: Pairing
    # The metric that the verdict should follow.
    wanted: str

    @property
    def records(self) -> list[RunRecord]:
        return self.before.records + self.after.records

    @cached_property
    def metric(self) -> str:
        """The wanted one, unless a run did not keep what it needs of each image."""
        choices = (self.wanted, "map", "top1")
        return next(name for name in choices if all(run.test.can_give(name) for run in self.records))

    def _paired(self, metric: str = "top1") -> list[list[tuple[np.ndarray, np.ndarray]]]:
        """For each revision and seed, the labels and answers of the paired images."""
        return [
            [_answers(record, metric, rows, self.pairing.classes) for record in runs.records]
            for runs, rows in ((self.before, self.pairing.before), (self.after, self.pairing.after))
        ]

    def scores(self, metric: str) -> list[float]:
        """Each revision's, on the paired images."""
        value = WITH_LOSS[metric].value
        return [float(np.mean([value(*run) for run in runs])) for runs in self._paired(metric)]

    def evidence(self) -> Evidence:
        contributions, answers = WITH_LOSS[self.metric].contributions, self._paired()
        before, after = (
            np.stack([contributions(*run) for run in runs]) for runs in self._paired(self.metric)
        )
        old_leads, new_leads = (np.stack([lead_over_guessing(*run) for run in runs]) for runs in answers)
        trading = None  # a probe's seed has no effect
        if not all(record.is_probe for record in self.records):
            (old_labels, old), (labels, new) = (runs[0] for runs in answers)
            # The labels of multi-label data do not compete, so they cannot be traded.
            trading = 0.0 if labels.ndim == 2 else class_trading(old == old_labels, new == labels, labels)
        identical = self._same_models() and bool(np.allclose(before.mean(0), after.mean(0)))
        is_loss = self.metric == "loss"
        return Evidence(
            before, after, self.pairing.groups, trading, identical, is_loss, (old_leads, new_leads)
        )

    def _same_models(self) -> bool:
        has_digests = all(record.model_digest for record in self.records)

        def model(record: RunRecord) -> str:
            # Earlier records have no digest, but two models hardly agree on the loss to six digits.
            return str(record.model_digest if has_digests else (record.test.loss, record.test.outcomes))

        return sorted(map(model, self.before.records)) == sorted(map(model, self.after.records))

    @property
    def top1_of_new(self) -> float | None:
        correct = [record.test.outcomes.correct[self.pairing.new] for record in self.after.records]
        return float(np.mean(correct)) if len(self.pairing.new) else None

    @property
    def moved_classes(self) -> pd.DataFrame:
        """The name, change in recall and number of images of the classes that moved most.

        They are ranked by images gained or lost: by recall, a class of two images would always lead.
        """
        counts = []
        for runs, answers in zip((self.before, self.after), self._paired(), strict=True):
            names = self.pairing.classes if runs.main.task.multi_label else runs.main.classes
            by_seed = pd.concat(
                pd.DataFrame(class_counts(*run, len(names))._asdict(), names) for run in answers
            )
            counts.append(by_seed.groupby(level=0).mean().loc[self.pairing.classes])
        moved, images = (counts[1].found - counts[0].found).round(9), counts[0].images.astype(int)
        most = moved[moved != 0].abs().nlargest(CLASSES_LISTED).index
        return pd.DataFrame({"name": most, "delta": (moved / images)[most], "images": images[most]})


def _answers(
    record: RunRecord, metric: str, rows: np.ndarray, classes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The labels and answers of some images. For multi-label data, their columns are `classes`."""
    labels, answers = record.test.outcomes.labels[rows], record.test.answers(metric)[rows]
    if not record.task.multi_label:
        return labels, answers
    columns = [record.classes.index(name) for name in classes]
    return labels[:, columns], answers[:, columns] if answers.ndim == 2 else answers


@dataclass(frozen=True)
class Comparison:
    before: RevisionResults
    after: RevisionResults
    margin: float  # a fraction
    variants: dict[str, VariantReview]
    changes: dict[str, Change]

    @classmethod
    def of(cls, before: RevisionResults, after: RevisionResults, margin: float) -> Self:
        pairings, variants = dict[tuple[str | None, ...], Pairing](), {}
        for name in filter(before.records.__contains__, after.records):
            old, new = SeedRuns(before.records[name]), SeedRuns(after.records[name])
            key = tuple(d for run in old.records + new.records for d in (run.data_digest, run.test_digest))
            if key not in pairings:
                pairings[key] = pair(name, before, after)
            variants[name] = VariantReview(old, new, pairings[key], after.metric_of(new.main))
        if not variants:
            raise HalftoneError(
                f"no variant to compare: {before.name} has results for {', '.join(before.records)}, "
                f"and {after.name} for {', '.join(after.records)}"
            )
        changes = judge({name: variant.evidence() for name, variant in variants.items()}, margin)
        return cls(before, after, margin, variants, changes)

    @property
    def failing(self) -> list[str]:
        """The variants that `--fail-on worse` stops a merge for."""
        return [name for name, change in self.changes.items() if change.verdict == "worse"]
