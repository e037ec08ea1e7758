"""The photos and their labels while a person works on them. The corrections file is the only state."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np

from halftone.audit.duplicates import families, find_copies
from halftone.audit.suspects import LabelIssues, find_label_issues
from halftone.core.errors import HalftoneError
from halftone.core.progress import progress
from halftone.data.corrections import LABELS_FILE, Correction, GivenLabels, Label
from halftone.data.packed import PREPARED_DIR
from halftone.data.readers.samples import tidy_label
from halftone.label.chooser import Choice, Chooser, margins_of
from halftone.label.corrections_file import CorrectionsFile, Row
from halftone.label.learner import Learner, Score
from halftone.label.photos import Photos
from halftone.task import MULTI_LABEL, SINGLE_LABEL

View = Literal["label", "suspects", "copies", "skipped"]
LONGEST_CLASS_NAME = 200


@dataclass(frozen=True)
class Answer:
    file: str
    # `accept` is a label that was suggested, and accepted with the rest of its batch.
    action: Literal["label", "accept", "skip", "drop", "keep"]
    labels: Sequence[str] = ()
    # The photo's row when the person saw it. If it has changed since, the answer is refused.
    seen: Row | None = None


class Labels:
    """What one version of the corrections file says about each photo."""

    def __init__(
        self,
        photos: Photos,
        given: GivenLabels,
        corrections: dict[str, Correction],
        earlier: Self | None = None,
    ) -> None:
        """Only the photos whose rows differ from `earlier` are resolved again, to keep answers quick."""
        self.corrections = corrections
        self.each: list[Label] = list(earlier.each) if earlier else [Label(None)] * len(photos)
        # Of each photo's `source` cell.
        self.words: list[list[str]] = list(earlier.words) if earlier else [[]] * len(photos)
        for number, name in enumerate(photos.names):
            row = corrections.get(name)
            if not earlier or row is not earlier.corrections.get(name):
                self.each[number] = given.resolve(name, photos.splits[number], row)
                self.words[number] = row.source.split() if row else []
        self.labelled = np.array([label.names is not None for label in self.each])
        self.dropped = np.array([label.dropped for label in self.each])
        self.skipped = np.array(["skipped" in words for words in self.words]) & ~self.labelled & ~self.dropped
        self.is_open = ~(self.labelled | self.dropped | self.skipped)
        distinct = {label.names for label in self.each if label.names is not None}
        self.classes = sorted({name for names in distinct for name in names})
        several = any(len(names) != 1 for names in distinct) or (given.multi_label and not given.any_task)
        self.task = MULTI_LABEL if several else SINGLE_LABEL

    @cached_property
    def flags(self) -> np.ndarray:
        """(photos, classes)."""
        flags = np.zeros((len(self.each), len(self.classes)), bool)
        columns = {name: column for column, name in enumerate(self.classes)}
        for row, label in enumerate(self.each):
            for name in label.names or ():
                flags[row, columns[name]] = True
        return flags

    @property
    def targets(self) -> np.ndarray:
        """As a head takes them. Those of unlabelled photos mean nothing."""
        return self.flags if self.task.multi_label or not self.classes else self.flags.argmax(1)


class Session:
    """Safe from several threads. A refit or a search for suspects never holds up an answer."""

    def __init__(self, corrections: Path) -> None:
        self.given = GivenLabels.load(PREPARED_DIR / LABELS_FILE)
        self.file, self.photos = CorrectionsFile(corrections, self.given), Photos()
        self._writing, self._fitting = threading.RLock(), threading.Lock()
        self._labels = Labels(self.photos, self.given, self.file.read())
        self._fitted: tuple[Labels | None, np.ndarray | None] = None, None
        photos = self.photos
        pairs = find_copies(photos.features, photos.ids, photos.image, cached=False)  # writes nothing
        self.copies, self._related = families(len(photos), pairs), families(len(photos), pairs, photos.groups)
        with progress("Preparing to choose photos"):
            self.chooser = Chooser(photos.features, photos.training, self.copies, photos.names)
            self._learner = Learner(photos.features, photos.training, self._related)

    def labels(self) -> Labels:
        """As the file has them at this moment."""
        with self._writing:
            if (corrections := self.file.read()) is not self._labels.corrections:
                self._labels = Labels(self.photos, self.given, corrections, self._labels)
            return self._labels

    def labels_and_rows(self, files: list[str]) -> tuple[Labels, dict[str, Row]]:
        with self._writing:
            return self.labels(), self.file.rows(files)

    def logits(self, labels: Labels) -> np.ndarray | None:
        with self._fitting:
            if self._fitted[0] is not labels:
                targets, classes = labels.targets, labels.classes
                self._fitted = (
                    labels,
                    self._learner.logits(targets, labels.labelled, classes) if classes else None,
                )
            return self._fitted[1]

    def choose(self, labels: Labels, count: int) -> Choice:
        logits, task = self.logits(labels), labels.task
        margins = None if logits is None else margins_of(task.probabilities(logits), task.multi_label)
        return self.chooser.choose(count, labels.is_open, labels.labelled, margins)

    def score(self, labels: Labels) -> Score | None:
        if (logits := self.logits(labels)) is None:
            return None
        unseen = ~np.isin(self.copies, self.copies[labels.labelled & self.photos.training])
        return self._learner.score(logits, labels.targets, labels.labelled & unseen, labels.skipped & unseen)

    def label_issues(self, labels: Labels) -> tuple[np.ndarray, LabelIssues]:
        """The labelled training photos, and the audit's view of them.

        Held-out labels are not judged: fixing only those that a model disputes would raise its score.
        """
        rows = np.flatnonzero(labels.labelled & self.photos.training)
        features, targets = self.photos.features[rows], labels.targets[rows]
        if len(np.unique(targets, axis=0)) < 2:
            return rows, LabelIssues(np.zeros(len(rows)), targets)
        return rows, find_label_issues(features, targets, len(labels.classes), len(rows), self._related[rows])

    def answer(self, view: View, answers: Sequence[Answer]) -> None:
        """Writes all of them, or none."""
        with self._writing:
            labels = self._unchanged({answer.file: answer.seen for answer in answers})
            wanted = {
                answer.file: self._class_names(answer.labels, labels)
                for answer in answers
                if answer.action in ("label", "accept")
            }

            def check(written: dict[str, Correction]) -> None:
                for file, names in wanted.items():
                    split = self.photos.splits[self.photos.numbers[file]]
                    read = self.given.resolve(file, split, written[file]).names
                    if read is None or set(read) != set(names):
                        meaning = repr(", ".join(read)) if read else "no label"
                        raise HalftoneError(
                            f"{', '.join(names)!r} cannot be a class: it would be read as {meaning}. See "
                            "data.unlabelled and data.rename"
                        )

            self.file.write({a.file: self._row(view, a, wanted.get(a.file), labels) for a in answers}, check)

    def restore(self, seen: Mapping[str, Row | None], rows: Mapping[str, Row | None]) -> None:
        """Undoes answers: puts back earlier rows, where None is no row."""
        with self._writing:
            self._unchanged(seen)
            self.file.write(rows, lambda _: None)

    def _unchanged(self, seen: Mapping[str, Row | None]) -> Labels:
        labels, rows = self.labels_and_rows(list(seen))
        for file, row in seen.items():
            if file not in self.photos.numbers:
                raise HalftoneError(f"{file} is not among the prepared photos")
            if rows.get(file) != row:
                raise HalftoneError(
                    f"{file} was changed in another tab or by hand, and that was kept. Look at it again"
                )
        return labels

    def _class_names(self, typed: Sequence[str], labels: Labels) -> list[str]:
        """`Cat` is the class `cat`, as in the corrections file."""
        known = {name.casefold(): name for name in labels.classes if len(name) > 2}
        names = {n if n in labels.classes else known.get(n.casefold(), n) for n in map(tidy_label, typed)}
        if not all(0 < len(name) <= LONGEST_CLASS_NAME for name in names):
            raise HalftoneError(f"a class needs a name of 1 to {LONGEST_CLASS_NAME} characters")
        if len(names) != 1 and not (self.given.multi_label or self.given.any_task):
            raise HalftoneError(
                "each photo of this data has one label. For several, set data.task=multi_label"
            )
        return sorted(names)

    def _row(self, view: View, answer: Answer, names: list[str] | None, labels: Labels) -> Row:
        """Its source says how the photo was picked, and then what the person did."""
        number, before = self.photos.numbers[answer.file], answer.seen or Row()
        label, words = labels.each[number], labels.words[number]
        if answer.action == "keep":
            return Row(before.label if not label.dropped else "", _joined([*words, "kept"], without="copy"))
        if view in ("label", "skipped"):
            picked = "chosen" if self.photos.training[number] else "random"
            did = {"accept": "accepted", "skip": "skipped"}.get(answer.action, "")
        else:
            picked = "chosen" if label.chosen or "chosen" in words else "random" if "random" in words else ""
            if answer.action == "drop":
                did = "copy" if view == "copies" else ""
            elif names is None or (label.names is None and view == "copies"):
                raise HalftoneError(f"{answer.file} can be labelled or skipped only in the Label tab")
            else:
                did = "confirmed" if {*names} == {*(label.names or ())} else "fixed"
        kept = "kept" if names is not None and (view == "copies" or "kept" in words) else ""
        return Row("" if answer.action == "drop" else self.given.cell(names), _joined([picked, did, kept]))


def _joined(words: list[str], without: str = "") -> str:
    return " ".join(word for word in dict.fromkeys(words) if word and word != without)
