"""The paths that stages write. DVC deletes each before its stage runs, so no user's file may lie there."""

import os
from pathlib import Path

from halftone.core.errors import HalftoneError

OUTPUTS = (
    *("data/plans", "data/fetched", "data/prepared", "data/features", "data/scores", "models"),
    *("data/watched/state.json", "metrics/audit/files.csv", "metrics/audit/findings.json"),
    *("metrics/audit/suspect_labels.csv", "metrics/audit/near_duplicates.csv"),
    *("metrics/curves", "metrics/numerics", "metrics/plots", "metrics/profile", "metrics/runs"),
    *("metrics/data.json", "metrics/summary.json", "metrics/report.md", "metrics/report.html"),
    *("metrics/charts", "metrics/images.json"),
)


def checkouts() -> list[Path]:
    """In --temp and --queue runs the working folder is a copy, and DVC_ROOT the real checkout."""
    return list(dict.fromkeys([Path.cwd().resolve(), Path(os.environ.get("DVC_ROOT", ".")).resolve()]))


def output_holding(path: Path, project: Path) -> str | None:
    # The last part is left unresolved as well, since an output may be a link into DVC's cache.
    places = path.resolve(), path.absolute().parent.resolve() / path.name
    return next((out for out in OUTPUTS for place in places if place.is_relative_to(project / out)), None)


def check_writable(path: Path, option: str) -> None:
    """For a file that a command writes on a user's behalf."""
    if path.is_dir():
        raise HalftoneError(f"{option}: {path} is a folder; name a file")
    folder = path.absolute().parent.resolve()
    for project in folder.parents:
        output = output_holding(path, project) if (project / "dvc.yaml").is_file() else None
        # Of models/, only each run's folder is an output.
        if output and folder != project / "models":
            raise HalftoneError(
                f"{option}: DVC deletes whatever lies in {output} when a stage runs, and {path} would be "
                f"lost. Write it elsewhere, such as exports/{path.name}"
            )
