"""Copies the selected runs' scores to where Git keeps them.

`evaluate` cannot write them there itself: DVC leaves a stage with uncached outputs out of its run cache.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from halftone.core.files import write_text
from halftone.core.outputs import NO_NUMERICS, OUTPUTS
from halftone.core.runs import LIVE_DIR, NUMERICS_FILE, RECORD_FILE, RECORDS_DIR, SCORES_DIR, RunName
from halftone.train.diagnostics import NUMERICS_DIR

# What `plot` writes for each run, in folders that may also hold users' files.
_PUBLISHED = ("curves/{}.csv", "charts/loss/{}.json", "charts/confusion/{}.json", "numerics/{}.json")


def publish_scores(runs: list[RunName]) -> None:
    # A run without scores of its own, as in a clone that has pulled none, keeps its record.
    unchanged = {run.record_file for run in runs if not (run.scores_dir / RECORD_FILE).is_file()}
    for record in set(filter(_is_record, RECORDS_DIR.glob("*.json"))) - unchanged:
        for pattern in _PUBLISHED:
            (RECORDS_DIR.parent / pattern.format(record.stem)).unlink(missing_ok=True)
        record.unlink()
    for run in runs:
        for name, folder in ((RECORD_FILE, RECORDS_DIR), (NUMERICS_FILE, NUMERICS_DIR)):
            if (file := run.scores_dir / name).is_file() and (text := file.read_text("utf-8")) != NO_NUMERICS:
                write_text(folder / f"{run}.json", text)
    # Probes have no numerics, and Git keeps no empty folder.
    write_text(NUMERICS_DIR / ".gitkeep", "")
    # `plot` depends on all of data/scores, and a clone pulls only the selected runs' scores. So the others
    # must go, or the clone would see a changed stage. DVC's cache still has them.
    for folder in set(SCORES_DIR.glob("*/")) - {run.scores_dir for run in runs}:
        _remove_scores(folder)


def _is_record(file: Path) -> bool:
    """Whether `plot` wrote it. A user's copy under another name must not be deleted."""
    with suppress(ValueError, KeyError, TypeError, OSError):
        return bool(json.loads(file.read_bytes())["run"] == file.stem)
    return False


def _remove_scores(folder: Path) -> None:
    for path in list(folder.iterdir()):
        if f"{SCORES_DIR.as_posix()}/*/{path.name}" in OUTPUTS:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()


def clear_live_curves() -> None:
    """metrics/curves now has the same data, and the live copy would clutter `dvc metrics diff`."""
    for path in LIVE_DIR.glob("*/[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
