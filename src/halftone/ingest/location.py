"""Where a dataset may lie: somewhere that neither Git will commit nor DVC will delete."""

import os
import subprocess
from pathlib import Path

from halftone.core.errors import HalftoneError
from halftone.ingest.descriptor import is_descriptor

SOURCES_DIR = Path("data/sources")
_STAGE_OUTPUTS = ("data/raw", "data/prepared", "data/plans", "data/scores", "models", "metrics")


def check_location(dataset: Path) -> None:
    _check_exists(dataset)
    # In --temp and --queue runs the working folder is a copy, and DVC_ROOT the real checkout.
    for project in dict.fromkeys([Path.cwd().resolve(), Path(os.environ.get("DVC_ROOT", ".")).resolve()]):
        _check_outside_outputs(dataset, project)
        if not is_descriptor(dataset):
            _check_ignored_by_git(dataset, project)


def _check_exists(dataset: Path) -> None:
    if str(dataset).lower().startswith(("http:", "https:")):
        raise HalftoneError(
            f"dataset: takes a path, not an address. Put the address and its checksum in a descriptor "
            f"like {SOURCES_DIR}/cifar10.yaml"
        )
    if not os.path.exists(dataset):  # noqa: PTH110 (Path.exists raises on names that are too long)
        if str(dataset).startswith("~"):
            raise HalftoneError(f"dataset: {dataset} does not exist: DVC does not expand ~, so spell it out")
        descriptors = ", ".join(str(path) for path in sorted(SOURCES_DIR.glob("*.yaml")))
        raise HalftoneError(
            f"dataset: {dataset} does not exist. Give a folder, an archive or a descriptor"
            + (f" ({descriptors})" if descriptors else "")
        )
    if dataset.is_file() and dataset.suffix.lower() in (".csv", ".tsv"):
        raise HalftoneError(
            f"dataset: {dataset} is a table. Give the folder that holds both it and the images, "
            f"so that DVC sees changes to either"
        )


def _check_outside_outputs(dataset: Path, project: Path) -> None:
    real = dataset.resolve()
    if project.is_relative_to(real):
        raise HalftoneError(f"dataset: {dataset} holds this project. Give the images a folder of their own")
    for output in _STAGE_OUTPUTS:
        if real.is_relative_to(project / output):
            raise HalftoneError(
                f"dataset: {dataset} lies in {output}, which DVC deletes before a stage runs. "
                f"Move it elsewhere first"
            )
        if (project / output).is_relative_to(real):
            raise HalftoneError(
                f"dataset: {dataset} holds the pipeline's own {output}. Give the images a folder of their own"
            )


def _check_ignored_by_git(dataset: Path, project: Path) -> None:
    top = _git(project, "rev-parse", "--show-toplevel").removesuffix("\n")
    real = dataset.resolve()
    if not top or not real.is_relative_to(top):
        return
    inside = real.relative_to(top).as_posix()

    def listed(*options: str) -> bool:
        names = _git(Path(top), "ls-files", "-z", *options, "--", inside).split("\0")
        return any(name and Path(name).name not in (".gitignore", ".gitkeep") for name in names)

    tracked = listed("--cached")
    if tracked or listed("--others", "--exclude-standard"):
        untrack = " and take it out of Git's index with `git rm -r --cached`" if tracked else ""
        raise HalftoneError(
            f"dataset: {dataset} is inside the repository and Git does not ignore it, so `dvc exp run` would "
            f"commit it. Move it outside the repository, or add the line /{inside} to .gitignore{untrack}"
        )


def _git(folder: Path, *arguments: str) -> str:
    """Git's output; empty outside a repository, and where there is no Git."""
    command = ["git", "--literal-pathspecs", *arguments]
    try:
        return os.fsdecode(subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout)
    except FileNotFoundError:
        return ""
