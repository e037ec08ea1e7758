"""`halftone run`"""

from typing import Annotated

import typer


def run(
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", min=1, help="How many at once; if not given, one a GPU, or 2."),
    ] = None,
) -> None:
    """Do what `dvc repro` does, with independent stages side by side."""
    from halftone.project.run.stages import run_stages

    run_stages(jobs or _usual_jobs())


def _usual_jobs() -> int:
    import torch

    from halftone.core.machine import usable_cores

    return max(torch.accelerator.device_count(), min(2, usable_cores()))
