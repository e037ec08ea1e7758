"""Everything that the plot stage reads, loaded once."""

from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np

from halftone.audit.results import FINDINGS_FILE, AuditFindings
from halftone.config.review import ReviewSettings
from halftone.config.selection import Runs
from halftone.core.errors import HalftoneError
from halftone.data.data_report import DATA_REPORT_FILE, FULL_REPORT_FILE, DataReport
from halftone.data.leaks import counted_split
from halftone.data.packed import PREPARED_DIR, PackedSplit
from halftone.evaluate.run_record import CrossValidation, RunRecord
from halftone.evaluate.seeds import SeedRuns
from halftone.metrics import METRICS, headline
from halftone.task import Task
from halftone.train.diagnostics import NUMERICS_DIR, PROFILE_FILE, NumericsRecord, ProfileRecord


@dataclass(frozen=True)
class Results:
    variants: dict[str, SeedRuns]  # in the order of params.yaml
    precision_runs: list[RunRecord]
    numerics: dict[str, NumericsRecord]
    profile: dict[str, dict[str, float]]
    data: DataReport
    # The same with file names, which only the HTML page shows, since Git keeps the Markdown.
    full_data: DataReport
    audit: AuditFindings
    # Without the images that the audit found to be copies.
    test_split: PackedSplit
    # As a fraction, the gap to its teacher within which a student is equivalent to it.
    margin: float

    @classmethod
    def load(cls, selection: Runs, review: ReviewSettings | None = None) -> Self:
        """Only what `selection` names: deselected runs stay on disk, and must not be reported."""
        records = {run: RunRecord.load(run.record_file) for run in selection.runs()}
        test_split = counted_split(PREPARED_DIR, "test")
        for run, record in records.items():
            if (record.test_digest, record.test.images) != (test_split.info.digests["test"], len(test_split)):
                raise HalftoneError(
                    f"{run.record_file} was scored on another test set than {PREPARED_DIR}: run `dvc repro`"
                )
        names = selection.variants
        numerics_files = {name: NUMERICS_DIR / f"{name}.json" for name in names}
        profile = ProfileRecord.load(PROFILE_FILE).milliseconds if PROFILE_FILE.is_file() else {}
        return cls(
            variants={name: SeedRuns([records[run] for run in selection.seed_runs(name)]) for name in names},
            precision_runs=[records[run] for name in names for run in selection.precision_runs(name)],
            numerics={
                name: NumericsRecord.load(path) for name, path in numerics_files.items() if path.is_file()
            },
            profile={name: profile[name] for name in names if profile.get(name)},
            data=DataReport.load(DATA_REPORT_FILE),
            full_data=DataReport.load(FULL_REPORT_FILE if FULL_REPORT_FILE.is_file() else DATA_REPORT_FILE),
            audit=AuditFindings.load(FINDINGS_FILE) if FINDINGS_FILE.is_file() else AuditFindings(),
            test_split=test_split,
            margin=(review or ReviewSettings()).margin / 100,
        )

    @property
    def ranked(self) -> list[SeedRuns]:
        """Best on validation first. Ranking by test would make the best test score partly luck."""
        name = headline(self.task)
        return sorted(self.variants.values(), key=lambda runs: -(runs.on_validation(name) or 0))

    @property
    def cross_validated(self) -> tuple[RunRecord, CrossValidation] | None:
        """The best probe's run, if there is one."""
        return next(((runs.main, runs.main.cv) for runs in self.ranked if runs.main.cv), None)

    @property
    def task(self) -> Task:
        return self.main_runs[0].task

    @property
    def leaked_rows(self) -> list[int]:
        """Test images that count although they have a copy in another split, as in a published one."""
        if "test" in self.test_split.info.without_copies:
            return []
        return self.audit.leaked_test_rows or self.test_split.files.leaked or []

    def without_leaks(self, runs: SeedRuns, metric: str) -> float | None:
        """The metric on the other test images. None if nobody has looked for leaks, or all images leak."""
        clean = np.delete(np.arange(len(self.test_split)), self.leaked_rows)
        if not self.leaked_rows:
            return runs.on_test(metric) if self.audit.backbone else None
        if not len(clean):
            return None
        tests = (record.test for record in runs.records)
        return fmean(METRICS[metric].value(t.outcomes.labels[clean], t.answers(metric)[clean]) for t in tests)

    @property
    def main_runs(self) -> list[RunRecord]:
        return [runs.main for runs in self.variants.values()]

    @property
    def all_runs(self) -> list[RunRecord]:
        return [record for runs in self.variants.values() for record in runs.records] + self.precision_runs
