"""A variant's runs taken together."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from halftone.evaluate.intervals import Interval, mean_interval
from halftone.evaluate.run_record import RunRecord
from halftone.metrics import headline


@dataclass(frozen=True)
class SeedRuns:
    """One variant's runs that differ only in their seed, the main run first. Results are means."""

    records: list[RunRecord]

    @property
    def main(self) -> RunRecord:
        return self.records[0]

    def on_test(self, name: str) -> float | None:
        """None where it was not measured, as in runs from before the metric existed."""
        return _mean([getattr(record.test, name, None) for record in self.records])

    def on_validation(self, name: str) -> float | None:
        return _mean([record.val.get(name) for record in self.records])

    @property
    def top1(self) -> float:
        return fmean(record.test.top1 for record in self.records)

    def interval(self, groups: list[int] | None) -> Interval:
        """Of top-1. The test images of one group are not independent."""
        correct = np.mean([record.test.outcomes.correct for record in self.records], 0)
        return mean_interval(correct, np.array(groups) if groups else None)

    @property
    def headline(self) -> float:
        return self.on_test(headline(self.main.task)) or 0

    @property
    def images_per_s(self) -> float:
        return fmean(record.training.images_per_s for record in self.records)

    @property
    def peak_memory_mb(self) -> float:
        return fmean(record.training.peak_memory_mb for record in self.records)

    @property
    def emulated(self) -> bool:
        return any(record.training.hardware.emulated for record in self.records)


def _mean(values: list[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None


def same_machine(records: list[RunRecord]) -> bool:
    """Whether the runs' timings can be compared."""
    used = (record.training.hardware for record in records)
    return len({(each.device, each.name, each.threads, each.workers) for each in used}) == 1
