"""Everything that the plot stage reads, loaded once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from halftone.config.selection import Runs
from halftone.core.errors import HalftoneError
from halftone.formats.audit import FINDINGS_FILE, AuditFindings
from halftone.formats.data_report import DATA_REPORT_FILE, DataReport
from halftone.formats.diagnostics import NUMERICS_DIR, PROFILE_FILE, NumericsRecord, ProfileRecord
from halftone.formats.packed import PREPARED_DIR, PackedSplit
from halftone.formats.run_record import RunRecord
from halftone.scoring.seeds import SeedRuns


@dataclass(frozen=True)
class Results:
    variants: dict[str, SeedRuns]  # in the order of params.yaml
    precision_runs: list[RunRecord]
    numerics: dict[str, NumericsRecord]
    profile: dict[str, dict[str, float]]
    data: DataReport
    audit: AuditFindings
    test_split: PackedSplit

    @classmethod
    def load(cls, selection: Runs) -> Self:
        """Only what `selection` names: deselected runs stay on disk, and must not be reported."""
        records = {run: RunRecord.load(run.record_file) for run in selection.runs()}
        test_split = PackedSplit(PREPARED_DIR, "test")
        for run, record in records.items():
            if record.test_digest != test_split.info.digests["test"]:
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
            audit=AuditFindings.load(FINDINGS_FILE) if FINDINGS_FILE.is_file() else AuditFindings(),
            test_split=test_split,
        )

    @property
    def ranked(self) -> list[SeedRuns]:
        return sorted(self.variants.values(), key=lambda runs: -runs.headline)

    @property
    def task(self) -> str:
        return self.main_runs[0].task

    def without_leaks(self, runs: SeedRuns) -> float | None:
        """Top-1 on the test images with no copy in another split. None if that is unknown or none."""
        correct = np.stack([record.test.outcomes.correct for record in runs.records])
        clean = np.delete(correct, self.audit.leaked_test_rows, axis=1)
        return float(clean.mean()) if self.audit.backbone and clean.size else None

    @property
    def main_runs(self) -> list[RunRecord]:
        return [runs.main for runs in self.variants.values()]

    @property
    def all_runs(self) -> list[RunRecord]:
        return [record for runs in self.variants.values() for record in runs.records] + self.precision_runs
