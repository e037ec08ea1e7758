"""Why a revision's results may not be those of its parameters and data."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from halftone.config.resolve import resolve_run
from halftone.core.errors import HalftoneError
from halftone.core.files import text_checksum
from halftone.core.params import Params, parse_yaml
from halftone.core.runs import RunName
from halftone.data.data_report import DATA_REPORT_FILE, DataReport
from halftone.data.prepare.pins import PINS_FILE
from halftone.evaluate.run_record import RunRecord
from halftone.models.provenance import SOURCES_FILE
from halftone.review.parameters import disagreements
from halftone.review.revisions import Revision

DATA_KEYS = ("dataset", "limit", "data")
LOCK_FILE = Path("dvc.lock")
NOT_RETRAINED = "the data has changed since it was trained"


def run_problems(params: Params, run: RunName, record: RunRecord, data: DataReport | None) -> list[str]:
    digests = {record.data_digest, data and data.digest}
    problems = [NOT_RETRAINED] if None not in digests and len(digests) > 1 else []
    try:
        plan = resolve_run(params, run).model_dump(mode="json")
    except HalftoneError as error:
        return [*problems, f"its parameters cannot be checked ({' '.join(str(error).split())})"]
    # `reduced` only puts the other keys into words.
    keys = [key.removeprefix("recipe.") for key in disagreements(record.plan, plan) if key != "reduced"]
    return [*problems, f"trained with another {', '.join(keys)}"] if keys else problems


def data_problems(revision: Revision, params: Params, data: DataReport | None) -> list[str]:
    if data is None:
        return [f"{DATA_REPORT_FILE.as_posix()} is missing"]
    if keys := list(disagreements(data.params, {key: params.get(key) for key in DATA_KEYS})):
        return [f"the data was prepared with another {', '.join(keys)}"]
    corrections = (data.params.get("data") or {}).get("corrections")
    content = revision.read(Path(corrections)) if corrections and data.corrections_digest else None
    if content is not None and text_checksum(content) != data.corrections_digest:
        return [f"{corrections} has changed since the data was prepared"]
    stages, dataset = _locked_stages(revision), Path(str(params["dataset"]))
    download, fetched = stages.get("download"), Path("data/fetched")
    used = _hash(download, "deps", dataset)
    if _hash(download, "outs", fetched) != _hash(stages.get("preprocess"), "deps", fetched) or (
        used and dataset_hash(revision, dataset) not in (None, used)
    ):
        return [NOT_RETRAINED]
    pinned = PINS_FILE.parent
    used = _hash(stages.get("preprocess"), "deps", pinned)
    if used and _dependency_hash(revision, "preprocess", pinned) not in (None, used):
        return [f"{pinned.as_posix()} has changed since the data was prepared"]
    return []


def unfinished_run(revision: Revision) -> list[str]:
    """`plan` records the code's digests, and `plot` depends on that file. dvc.lock shows which `plot` saw."""
    if SOURCES_FILE.as_posix().encode() not in (revision.read(Path("dvc.yaml")) or b""):
        return []  # an earlier release's project
    stages, sources = _locked_stages(revision), revision.read(SOURCES_FILE)
    if not stages or sources is None:
        return [f"{(SOURCES_FILE if stages else LOCK_FILE).as_posix()} is missing"]
    if _hash(stages.get("plot"), "deps", SOURCES_FILE) != hashlib.md5(sources).hexdigest():
        return ["the pipeline has not run to its end since its code or backbone changed"]
    return []


def _locked_stages(revision: Revision) -> dict[str, Any]:
    lock = revision.read(LOCK_FILE)
    return (lock and parse_yaml(lock, revision.source(LOCK_FILE)).get("stages")) or {}


def _hash(stage: Any, kind: str, path: Path) -> str | None:
    return next((file.get("md5") for file in (stage or {}).get(kind, []) if Path(file["path"]) == path), None)


def pointer_hash(revision: Revision, dataset: Path) -> str | None:
    """What `dvc add` recorded."""
    content = revision.read(pointer := Path(f"{dataset}.dvc"))
    return (
        _hash(parse_yaml(content, revision.source(pointer)), "outs", Path(dataset.name)) if content else None
    )


def dataset_hash(revision: Revision, dataset: Path) -> str | None:
    """DVC's hash of the data as it is now. None where neither Git nor the workspace holds it."""
    if not revision.holds(dataset):
        return pointer_hash(revision, dataset)
    if dataset.suffix in (".yaml", ".yml") and (descriptor := revision.read(dataset)):
        return hashlib.md5(descriptor).hexdigest()  # as DVC would, without the wait for it to start
    return _dependency_hash(revision, "download", dataset)


def _dependency_hash(revision: Revision, stage_name: str, path: Path) -> str | None:
    if revision.holds_in_part(path):
        return None
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    # Repo(rev=…) would look for the project at the root of the Git repository.
    with suppress(DvcException), Repo() as repo, repo.switch(revision.commit or "workspace"):
        for stage in repo.index.stages:
            # A stage's address will not do: in a commit, DVC puts a path before it.
            for dependency in stage.deps if getattr(stage, "name", None) == stage_name else ():
                if Path(dependency.def_path) == path:
                    return str(dependency.get_hash().value)
    return None
