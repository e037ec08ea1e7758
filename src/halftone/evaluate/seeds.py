"""Runs taken together."""

from dataclasses import dataclass
from statistics import fmean, stdev

from halftone.evaluate.run_record import RunRecord
from halftone.metrics import HEADLINE_METRICS
from halftone.models.training_record import Hardware


@dataclass(frozen=True)
class SeedRuns:
    """One variant's runs that differ only in their seed, the main run first. Results are means."""

    records: list[RunRecord]

    @property
    def main(self) -> RunRecord:
        return self.records[0]

    @property
    def top1(self) -> float:
        return fmean(record.test.top1 for record in self.records)

    @property
    def top1_spread(self) -> float:
        return stdev(record.test.top1 for record in self.records)

    @property
    def plain_top1(self) -> float | None:
        values = [record.test.plain_top1 for record in self.records if record.test.plain_top1 is not None]
        return fmean(values) if values else None

    def accuracy(self, name: str) -> float | None:
        """None for runs from before the metric existed."""
        values = [getattr(record.test, name, None) for record in self.records]
        return None if None in values else fmean(values)  # type: ignore[arg-type]

    def on_validation(self, name: str) -> float | None:
        values = [record.val[name] for record in self.records if name in record.val]
        return fmean(values) if values else None

    @property
    def headline(self) -> float:
        return self.accuracy(HEADLINE_METRICS[self.main.task]) or 0

    @property
    def loss(self) -> float:
        return fmean(record.test.loss for record in self.records)

    @property
    def images_per_s(self) -> float:
        return fmean(record.training.images_per_s for record in self.records)

    @property
    def peak_memory_mb(self) -> float:
        return fmean(record.training.peak_memory_mb for record in self.records)

    @property
    def emulated(self) -> bool:
        return any(record.training.hardware.emulated for record in self.records)


def same_machine(records: list[RunRecord]) -> bool:
    """Whether the runs' timings can be set against each other."""

    def machine(hardware: Hardware) -> tuple[object, ...]:
        return hardware.device, hardware.name, hardware.threads, hardware.workers

    return len({machine(record.training.hardware) for record in records}) == 1
