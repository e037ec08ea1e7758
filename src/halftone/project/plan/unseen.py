"""What the `watch` stage looks at, as params.yaml gives it now."""

from contextlib import suppress
from pathlib import Path

from halftone.config.audit import AuditSettings
from halftone.config.data import DataParams
from halftone.config.resolve import resolve_run, teachers_of
from halftone.config.selection import Selection
from halftone.core.errors import HalftoneError
from halftone.core.params import Params, validate
from halftone.core.runs import RunName
from halftone.project.plan.sources import CUSTOM_DIR, user_files


def named_files(params: Params) -> list[Path]:
    """The corrections, and the code and weights that recipes name outside custom/."""
    corrections, names = (
        DataParams.read(params).data.corrections,
        list(Selection.from_params(params).variants),
    )
    if (audit := validate(AuditSettings, params.get("audit"), "audit")).enabled:
        names.append(audit.recipe)
    files = set[Path]()
    for name in names:
        with suppress(HalftoneError):  # `plan` names the cause, unless DVC has pulled the file by then
            for needed in (name, *teachers_of(params, name)):
                files.update(user_files(resolve_run(params, RunName(needed)).recipe))
    outside = sorted(file for file in files if CUSTOM_DIR.absolute() not in file.absolute().parents)
    return [Path(corrections), *outside] if corrections else outside
