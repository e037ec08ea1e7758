"""The watch stage: tells `plan` and `download` when an input that DVC cannot see has changed.

It runs every time and before `plan`, so it reads params.yaml itself.
"""

from contextlib import suppress
from pathlib import Path

from halftone.config.audit import AuditSettings
from halftone.config.data import DataParams
from halftone.config.resolve import resolve_run, teachers_of
from halftone.config.selection import Selection
from halftone.core.errors import HalftoneError
from halftone.core.params import Params, load_params, validate
from halftone.core.runs import RunName
from halftone.data.sources.location import bring_in_data
from halftone.data.sources.pulled import check_pulled
from halftone.data.sources.watching import local_data, record_state
from halftone.project.plan.sources import CUSTOM_DIR, named_inputs


def main() -> None:
    chosen = DataParams.read(params := load_params())
    dataset = Path(chosen.dataset)
    bring_in_data(dataset, chosen.data.corrections)
    if data := local_data(dataset):
        check_pulled(data)
    record_state(dataset, named_files(params))


def named_files(params: Params) -> list[Path]:
    """The corrections, and the code and weights that recipes name outside custom/."""
    audit, files = validate(AuditSettings, params.get("audit"), "audit"), set[Path]()
    for name in Selection.from_params(params).variants + ([audit.recipe] if audit.enabled else []):
        with suppress(HalftoneError):  # `plan` names the cause, unless DVC has pulled the file by then
            for needed in (name, *teachers_of(params, name)):
                files.update(named_inputs(resolve_run(params, RunName(needed)).recipe).files())
    outside = sorted(file for file in files if CUSTOM_DIR.absolute() not in file.absolute().parents)
    corrections = DataParams.read(params).data.corrections
    return [Path(corrections), *outside] if corrections else outside
