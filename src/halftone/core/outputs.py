"""The paths that stages write. DVC deletes each before its stage runs, so no user's file may lie there.

Where people keep files of their own, beside a model, its scores or the plots, the outputs are single files.
"""

import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from halftone.core.errors import HalftoneError
from halftone.core.params import parse_yaml
from halftone.core.runs import RunName

_DATA = ("plans", "fetched", "prepared", "features", "teachers", "leaks.json", "watched/state.json")
_AUDIT = ("data.json", "files.csv", "findings.json", "suspect_labels.csv", "near_duplicates.csv")
_MODEL = ("model.json", "model.safetensors", "reference.safetensors", "training.json", "train.log")
_SCORES = ("run.json", "predictions.csv", "numerics.json", "heat-maps")
# Every project has these. The other plots are listed in metrics/plots.dvc.
CONSTANT_PLOTS = ("accuracy-speed.png", "calibration.png", "curves.png", "predictions.png")
NO_NUMERICS = "null\n"
# A safetensors file that holds nothing: the length of its header, and the header.
NO_TENSORS = (8).to_bytes(8, "little") + b"{}".ljust(8)

# As in dvc.yaml, with * for a run's name.
OUTPUTS = (
    *(f"data/{name}" for name in _DATA),
    *(f"models/*/{name}" for name in (*_MODEL, "out_of_fold.safetensors", "code", "snapshots")),
    *(f"data/scores/*/{name}" for name in _SCORES),
    *(f"metrics/plots/{name}" for name in CONSTANT_PLOTS),
    *(f"metrics/audit/{name}" for name in _AUDIT),
    *("metrics/data.json", "metrics/summary.json", "metrics/report.md", "metrics/report.html"),
    *("metrics/images.json", "metrics/profile/steps.json", "metrics/sources.json"),
)
# DVC has no optional outputs, and warns of empty ones. These fill in for what a run did not write.
_PLACEHOLDERS = {
    "train": {
        "models/*/reference.safetensors": NO_TENSORS,
        "models/*/out_of_fold.safetensors": NO_TENSORS,
        "models/*/code/.keep": b"",
        "models/*/snapshots/.keep": b"",
    },
    "evaluate": {"data/scores/*/numerics.json": NO_NUMERICS.encode(), "data/scores/*/heat-maps/.keep": b""},
}


def declared_outputs() -> set[str]:
    """The outputs in the project's dvc.yaml, which may be an earlier release's, with * for a run's name."""
    file = Path("dvc.yaml")
    stages = parse_yaml(file.read_bytes(), str(file)).get("stages") or {} if file.is_file() else {}
    paths = (
        output if isinstance(output, str) else next(iter(output))
        for stage in stages.values()
        for kind in ("outs", "metrics", "plots")
        for output in stage.get("do", stage).get(kind) or []
    )
    return {re.sub(r"(\$\{[^}]*\})+", "*", path) for path in paths if not Path(path).is_absolute()}


def complete_outputs(stage: str, run: RunName) -> None:
    for pattern, content in _PLACEHOLDERS[stage].items():
        path = Path(pattern.replace("*", str(run)))
        if not (any(path.parent.glob("*")) if path.name == ".keep" else path.exists()):
            path.parent.mkdir(parents=True, exist_ok=True)
            # Another rank of torchrun may just have written the real file.
            with suppress(FileExistsError), path.open("xb") as file:
                file.write(content)


def has_tensors(path: Path) -> bool:
    """False for a safetensors file that is missing, or only a placeholder."""
    return path.is_file() and (path.stat().st_size != len(NO_TENSORS) or path.read_bytes() != NO_TENSORS)


def checkouts() -> list[Path]:
    """In --temp and --queue runs the working folder is a copy, and DVC_ROOT the real checkout."""
    return list(dict.fromkeys([Path.cwd().resolve(), Path(os.environ.get("DVC_ROOT", ".")).resolve()]))


def output_holding(path: Path, project: Path) -> str | None:
    """The output that the path is or lies in, if any. A run's folder, such as models/probe, counts as one."""
    # The last part is left unresolved as well, since an output may be a link into DVC's cache.
    for place in (path.resolve(), path.absolute().parent.resolve() / path.name):
        parts = place.relative_to(project).parts if place.is_relative_to(project) else ()
        for output in OUTPUTS:
            wanted = output.split("/")
            if "*" in wanted and len(parts) == len(wanted) - 1 and not place.is_file():
                wanted.pop()
            if len(parts) >= len(wanted) and all(map(fnmatchcase, parts, wanted)):
                return "/".join(parts[: len(wanted)])
    return None


def check_writable(path: Path, option: str) -> None:
    """Refuses a path that a user gave to `option`, if DVC would later delete the file."""
    if path.is_dir():
        raise HalftoneError(f"{option}: {path} is a folder; name a file")
    folder = path.absolute().parent.resolve()
    for project in folder.parents:
        output = output_holding(path, project) if (project / "dvc.yaml").is_file() else None
        # A new file directly in models/ is no run's folder.
        if output and folder != project / "models":
            raise HalftoneError(
                f"{option}: DVC deletes {output} when a stage runs, and {path} would be lost. "
                f"Write it elsewhere, such as exports/{path.name}"
            )
