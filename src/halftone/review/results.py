"""A revision's parameters and results, and whether they belong together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from halftone.core.errors import HalftoneError
from halftone.core.params import PARAMS_FILE, Params, parse_yaml
from halftone.core.runs import RunName
from halftone.data.data_report import DATA_REPORT_FILE, DataReport
from halftone.data.image_list import IMAGE_LIST_FILE, ImageList
from halftone.evaluate.run_record import RunRecord
from halftone.metrics import judging_metric
from halftone.models.provenance import PINS_FILE, Pins
from halftone.review.revisions import Revision
from halftone.review.staleness import data_problems, run_problems, unfinished_run


class NoResults(HalftoneError):
    pass


@dataclass(frozen=True)
class RevisionResults:
    name: str
    params: Params
    records: dict[str, list[RunRecord]]  # by variant, the main seed first
    stale: dict[str, list[str]]  # by variant, why its results may not be those of the parameters
    data: DataReport | None
    images: ImageList | None
    pins: dict[str, str]  # by name on the hub, its commit

    @classmethod
    def load(cls, revision: Revision, edits: Sequence[str] = ()) -> Self:
        """`edits` are further reasons, found by the caller, why all the results are stale."""
        text = revision.read(PARAMS_FILE)
        if text is None:
            raise NoResults(f"{revision.name} has no {PARAMS_FILE} in this folder")
        params = parse_yaml(text, revision.source(PARAMS_FILE))
        data = revision.parsed(DataReport, DATA_REPORT_FILE)
        of_all = [*edits, *(data_problems(revision, params, data) or unfinished_run(revision))]
        records: dict[str, list[RunRecord]] = {}
        stale = {}
        for variant, runs in _selected_runs(params).items():
            problems = list(of_all)
            for run in runs:
                if (record := revision.parsed(RunRecord, run.record_file)) is None:
                    problems.append(f"{run} has no results")
                    continue
                problems += run_problems(params, run, record, data)
                # A stale main run may have the seed of an extra one, and must not count twice.
                if record.seed not in (other.seed for other in records.get(variant, [])):
                    records.setdefault(variant, []).append(record)
            if problems:
                stale[variant] = list(dict.fromkeys(problems))
        if not records:
            raise NoResults(
                f"{revision.name} has no results for its variants in metrics/runs: "
                "run `dvc repro`, and commit metrics/ to make it a baseline"
            )
        images, pins = revision.parsed(ImageList, IMAGE_LIST_FILE), revision.parsed(Pins, PINS_FILE) or Pins()
        return cls(revision.name, params, records, stale, data, images, pins.commits)

    def main_run(self, variant: str) -> RunRecord:
        main, *others = self.records[variant]
        for other in others:
            if (other.test_digest, other.test.images) != (main.test_digest, main.test.images):
                raise HalftoneError(
                    f"{main.run} and {other.run} in {self.name} were scored on different test sets: "
                    "run `dvc repro`"
                )
        return main

    def metric_of(self, record: RunRecord) -> str:
        balance = record.plan.get("recipe", {}).get("balance", "none")
        return judging_metric(record.training.metric, record.task, balance, self.params)

    def images_of(self, record: RunRecord) -> ImageList | None:
        listed = self.images
        return listed if listed and listed.splits and listed.data_digest == record.data_digest else None


def _selected_runs(params: Params) -> dict[str, list[RunName]]:
    """Read leniently: an old revision's parameters need not pass today's validation."""

    def listed(key: str) -> list[object]:
        value = params.get(key)
        return value if isinstance(value, list) else [value]

    seeds = [int(str(seed)) for seed in listed("extra_seeds") if str(seed).isdecimal()]
    variants = [str(variant) for variant in listed("variants") if variant is not None]
    return {name: [RunName(name), *(RunName(name, seed=seed) for seed in seeds)] for name in variants}
