"""Copies the selected runs' scores to where Git keeps them.

`evaluate` cannot write them there itself: DVC leaves a stage with uncached outputs out of its run cache.
"""

import shutil

from halftone.core.files import write_text
from halftone.core.runs import LIVE_DIR, NUMERICS_FILE, RECORD_FILE, RECORDS_DIR, SCORES_DIR, RunName
from halftone.formats.diagnostics import NUMERICS_DIR


def publish_scores(runs: list[RunName]) -> None:
    for run in runs:
        for name, folder in ((RECORD_FILE, RECORDS_DIR), (NUMERICS_FILE, NUMERICS_DIR)):
            if (run.scores_dir / name).is_file():
                write_text(folder / f"{run}.json", (run.scores_dir / name).read_text("utf-8"))
    # Probes have none, and Git keeps no empty folder.
    if not any(NUMERICS_DIR.glob("*.json")):
        write_text(NUMERICS_DIR / ".gitkeep", "")
    # This stage depends on the whole folder, and a clone would not pull these. DVC's cache still has them.
    for folder in set(SCORES_DIR.glob("*/")) - {run.scores_dir for run in runs}:
        shutil.rmtree(folder)


def clear_live_curves() -> None:
    """The lasting curves replace them, and they would show in every `dvc metrics diff`."""
    for path in LIVE_DIR.glob("*/[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
