"""Two revisions compared, variant by variant."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from halftone.core.errors import HalftoneError
from halftone.evaluate.run_record import Answers, RunRecord
from halftone.evaluate.seeds import SeedRuns
from halftone.metrics import WITH_LOSS, class_counts
from halftone.review.estimates import class_trading
from halftone.review.pairing import DataChange, Pairing, pair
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
        if self.merges_classes and self.wanted in WITH_LOSS and WITH_LOSS[self.wanted].from_logits:
            return "top1"
        return next(name for name in choices if all(self._scored(run).can_give(name) for run in self.records))

    @property
    def merges_classes(self) -> bool:
        """Then the first revision's predictions are merged too, but its logits cannot be."""
        change = self.pairing.change
        return bool(change and change.merged_classes) and not self.after.main.task.multi_label

    @property
    def _class_names(self) -> tuple[list[str], list[str]]:
        return self.pairing.old_classes(self.before.main), self.after.main.classes

    def _scored(self, record: RunRecord) -> Answers:
        return record.cv if record.cv and self.pairing.cross_validated else record.test

    def _paired(self, metric: str = "top1") -> list[list[tuple[np.ndarray, np.ndarray]]]:
        """For each revision and seed, the labels and answers of the paired images."""
        rows, shared = (self.pairing.before, self.pairing.after), self.pairing.classes
        return [
            [_answers(self._scored(record), metric, rows[at], names, shared) for record in runs.records]
            for at, (runs, names) in enumerate(zip((self.before, self.after), self._class_names, strict=True))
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
        effects = (run.cv.design_effect for run in self.records if run.cv and self.pairing.cross_validated)
        design_effect = max(effects, default=1.0)
        return Evidence(
            before,
            after,
            self.pairing.groups,
            trading,
            identical,
            is_loss,
            (old_leads, new_leads),
            design_effect,
        )

    def _same_models(self) -> bool:
        has_digests = all(record.model_digest for record in self.records)

        def model(record: RunRecord) -> str:
            # Earlier records have no digest, but two models hardly agree on the loss to six digits.
            return str(record.model_digest if has_digests else (record.test.loss, record.test.outcomes))

        return sorted(map(model, self.before.records)) == sorted(map(model, self.after.records))

    @property
    def top1_of_new(self) -> float | None:
        correct = [self._scored(record).outcomes.correct[self.pairing.new] for record in self.after.records]
        return float(np.mean(correct)) if len(self.pairing.new) else None

    @property
    def moved_classes(self) -> pd.DataFrame:
        """The name, change in recall and number of images of the classes that moved most.

        They are ranked by images gained or lost: by recall, a class of two images would always lead.
        """
        counts, shared = [], self.pairing.classes
        for classes, runs in zip(self._class_names, self._paired(), strict=True):
            names = shared if self.after.main.task.multi_label else classes
            by_seed = pd.concat(pd.DataFrame(class_counts(*run, len(names))._asdict(), names) for run in runs)
            counts.append(by_seed.groupby(level=0).sum().loc[shared] / len(runs))
        moved, images = (counts[1].found - counts[0].found).round(9), counts[0].images.astype(int)
        most = moved[moved != 0].abs().nlargest(CLASSES_LISTED).index
        return pd.DataFrame({"name": most, "delta": (moved / images)[most], "images": images[most]})


def _answers(
    scored: Answers, metric: str, rows: np.ndarray, classes: list[str], shared: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The labels and answers of some images. For multi-label data, their columns are the `shared` classes."""
    labels, answers = scored.outcomes.labels[rows], scored.answers(metric)[rows]
    numbers = {name: number for number, name in enumerate(classes)}
    if labels.ndim == 2:
        columns = [numbers[name] for name in shared]
        return labels[:, columns], answers[:, columns] if answers.ndim == 2 else answers
    if WITH_LOSS[metric].from_logits:
        return labels, answers
    merged = np.array([numbers[name] for name in classes])
    return merged[labels], merged[answers]


@dataclass(frozen=True)
class Comparison:
    before: RevisionResults
    after: RevisionResults
    margin: float  # a fraction
    variants: dict[str, VariantReview]
    changes: dict[str, Change]

    @classmethod
    def of(
        cls, before: RevisionResults, after: RevisionResults, margin: float, test_only: bool = False
    ) -> Self:
        pairings, variants = dict[tuple[object, ...], Pairing](), {}
        for name in filter(before.records.__contains__, after.records):
            old, new = SeedRuns(before.records[name]), SeedRuns(after.records[name])
            records = old.records + new.records
            key = tuple((run.data_digest, run.test_digest, run.cv and run.cv.ids) for run in records)
            if key not in pairings:
                pairings[key] = pair(name, before, after, test_only or not all(run.cv for run in records))
            variants[name] = VariantReview(old, new, pairings[key], after.metric_of(new.main))
        if not variants:
            raise HalftoneError(
                f"no variant to compare: {before.name} has results for {', '.join(before.records)}, "
                f"and {after.name} for {', '.join(after.records)}"
            )
        changes = judge({name: variant.evidence() for name, variant in variants.items()}, margin)
        # The data's own test split may differ from its training images, which would hide a loss on it.
        own_test = after.data is not None and "test" not in after.data.cut
        if own_test and any(variant.pairing.cross_validated for variant in variants.values()):
            with suppress(HalftoneError):  # the revisions share no test image
                on_test = cls.of(before, after, margin, test_only=True)
                for name in on_test.failing:
                    variants[name], changes[name] = on_test.variants[name], on_test.changes[name]
        return cls(before, after, margin, variants, changes)

    @property
    def data_change(self) -> DataChange | None:
        return next(iter(self.variants.values())).pairing.change

    @property
    def failing(self) -> list[str]:
        """The variants that `--fail-on worse` stops a merge for."""
        return [name for name, change in self.changes.items() if change.verdict == "worse"]
