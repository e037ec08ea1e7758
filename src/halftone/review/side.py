"""One side of a review: a revision's parameters and results, and whether they belong together."""

from dataclasses import dataclass
from typing import Self

from halftone.config.resolve import resolve_run
from halftone.core.errors import HalftoneError
from halftone.core.params import PARAMS_FILE, Params, parse_yaml
from halftone.core.runs import RunName
from halftone.formats.data_report import DATA_REPORT_FILE, DataReport
from halftone.formats.run_record import RunRecord
from halftone.review.parameters import disagreements
from halftone.review.revisions import Revision

DATA_KEYS = ("dataset", "limit", "data")


@dataclass(frozen=True)
class Side:
    name: str
    params: Params
    records: dict[str, list[RunRecord]]  # by variant, the main seed first
    stale: dict[str, list[str]]  # by variant, why its results may not be those of the parameters

    @classmethod
    def load(cls, revision: Revision) -> Self:
        text = revision.read(PARAMS_FILE)
        if text is None:
            raise HalftoneError(f"{revision.name} has no {PARAMS_FILE} in this folder")
        params = parse_yaml(text, revision.source(PARAMS_FILE))
        data_problems = _data_problems(revision, params)
        records: dict[str, list[RunRecord]] = {}
        stale = {}
        for variant, runs in _selected_runs(params).items():
            problems = list(data_problems)
            for run in runs:
                if (content := revision.read(run.record_file)) is None:
                    problems.append(f"{run} has no results")
                    continue
                record = RunRecord.parse(content, revision.source(run.record_file))
                problems += _plan_problems(params, run, record)
                # A stale main run may have the seed of an extra one, and must not count twice.
                if record.seed not in (other.seed for other in records.get(variant, [])):
                    records.setdefault(variant, []).append(record)
            if problems:
                stale[variant] = list(dict.fromkeys(problems))
        if not records:
            raise HalftoneError(
                f"{revision.name} has no results for its variants in metrics/runs: "
                "run `dvc repro`, and commit metrics/ to make it a baseline"
            )
        return cls(revision.name, params, records, stale)


def _selected_runs(params: Params) -> dict[str, list[RunName]]:
    """Read leniently: an old revision's parameters need not pass today's validation."""

    def listed(key: str) -> list[object]:
        value = params.get(key)
        return value if isinstance(value, list) else [value]

    seeds = [int(str(seed)) for seed in listed("extra_seeds") if str(seed).isdecimal()]
    variants = [str(variant) for variant in listed("variants") if variant is not None]
    return {name: [RunName(name), *(RunName(name, seed=seed) for seed in seeds)] for name in variants}


def _plan_problems(params: Params, run: RunName, record: RunRecord) -> list[str]:
    try:
        plan = resolve_run(params, run).model_dump(mode="json")
    except HalftoneError as error:
        return [f"its parameters cannot be checked ({' '.join(str(error).split())})"]
    # `reduced` only puts the other keys into words.
    keys = [key.removeprefix("recipe.") for key in disagreements(record.plan, plan) if key != "reduced"]
    return [f"trained with another {', '.join(keys)}"] if keys else []


def _data_problems(revision: Revision, params: Params) -> list[str]:
    if (content := revision.read(DATA_REPORT_FILE)) is None:
        return [f"{DATA_REPORT_FILE.as_posix()} is missing"]
    prepared_with = DataReport.parse(content, revision.source(DATA_REPORT_FILE)).params
    keys = list(disagreements(prepared_with, {key: params.get(key) for key in DATA_KEYS}))
    return [f"the data was prepared with another {', '.join(keys)}"] if keys else []
