"""Where a dataset may lie: where Git will not commit it, DVC will not delete it, and runs can reach it."""

import os
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from halftone.core.errors import HalftoneError
from halftone.core.files import link_or_copy, scratch_dir
from halftone.core.git import git
from halftone.core.outputs import OUTPUTS, checkouts, output_holding
from halftone.core.params import parse_yaml
from halftone.data.images.files import MAX_DEPTH, is_hidden, walk_files
from halftone.data.sources.descriptor import beside, is_descriptor, load_descriptor
from halftone.data.sources.dvc_view import dvc_provides, hidden_by_dvcignore
from halftone.data.sources.files import printable

SOURCES_DIR = Path("data/sources")


def check_dataset(dataset: Path) -> None:
    """Everything that can be refused without reading the data."""
    check_exists(dataset)
    for project in checkouts():
        _check_outside_outputs(dataset, project)
        if not is_descriptor(dataset) and shutil.which("git"):
            _check_ignored_by_git(dataset, project)
    if is_descriptor(dataset):
        load_descriptor(dataset)
    elif dataset.is_dir() and "DVC_STAGE" in os.environ:
        _check_dvc_can_read(dataset)


def check_corrections(path: Path) -> None:
    if not path.is_file():
        raise HalftoneError(
            f"data.corrections: {path} does not exist. It is a CSV with the columns file and label"
        )
    if output := output_holding(path, Path.cwd().resolve()):
        raise HalftoneError(
            f"data.corrections: {path} lies in {output}, which DVC deletes. Move it elsewhere first"
        )


def _check_dvc_can_read(folder: Path) -> None:
    ignored = hidden_by_dvcignore(folder)
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not ignored(Path(parent, name))]
        if len(Path(parent).parts) - len(folder.parts) > MAX_DEPTH:
            raise HalftoneError(f"the folders in {folder} nest deeper than the limit of {MAX_DEPTH}")
        for name in (*folders, *files):
            is_there = os.path.exists(path := f"{parent}/{name}")  # noqa: PTH110
            if (is_there and name.isascii()) or ignored(Path(path)):
                continue
            if not is_there and not is_hidden(name):
                raise HalftoneError(f"dataset: {path} is a broken link, which DVC cannot hash. Remove it")
            if name != name.encode(errors="replace").decode():
                raise HalftoneError(
                    f"dataset: DVC cannot hold the name {printable(path)}, which is not UTF-8. Rename it"
                )


def check_is_path(dataset: Path) -> None:
    # Path has made one slash of the two.
    if not (address := re.match(r"([a-z][a-z0-9+]+):/+(.*)", dataset.as_posix(), re.IGNORECASE)):
        return
    if address[1].lower() in ("http", "https"):
        raise HalftoneError(
            f"dataset: takes a path, not an address. Put the address and its checksum in a descriptor "
            f"like {SOURCES_DIR}/cifar10.yaml"
        )
    url = shlex.quote(f"{address[1]}://{address[2]}")
    raise HalftoneError(
        f"dataset: takes a path, not an address. In a project, run `dvc import-url {url} data/bucket` and "
        "set dataset to data/bucket. If the bucket keeps versions, add --version-aware, then run `dvc fetch`"
    )


def check_exists(dataset: Path) -> None:
    check_is_path(dataset)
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
    if output := output_holding(dataset, project):
        raise HalftoneError(
            f"dataset: {dataset} lies in {output}, which DVC deletes before a stage runs. "
            f"Move it elsewhere first"
        )
    for output in (pattern.partition("/*")[0] for pattern in OUTPUTS):
        if (project / output).is_relative_to(real):
            raise HalftoneError(
                f"dataset: {dataset} holds the pipeline's own {output}. Give the images a folder of their own"
            )


def _check_ignored_by_git(dataset: Path, project: Path) -> None:
    top = git("rev-parse", "--show-toplevel", folder=project, check=False)
    # DVC commits what it reaches through a link in the repository, so each link on the way counts too.
    given = dataset.absolute()
    links = [path.parent.resolve() / path.name for path in (given, *given.parents) if path.is_symlink()]
    for place in (dataset.resolve(), *links):
        if top and place.is_relative_to(top):
            inside = place.relative_to(top).as_posix()
            tracked = _git_lists(Path(top), inside, "--cached")
            if tracked or _git_lists(Path(top), inside, "--others", "--exclude-standard"):
                untrack = " and take it out of Git's index with `git rm -r --cached`" if tracked else ""
                raise HalftoneError(
                    f"dataset: {dataset} is inside the repository and Git does not ignore it, so `dvc exp "
                    f"run` would commit it. Give it to DVC with `dvc add`, name a path outside the "
                    f"repository, or add the line /{inside} to .gitignore{untrack}"
                )


def _git_lists(top: Path, path: str, *options: str) -> bool:
    names = git("ls-files", "-z", *options, "--", path, folder=top, check=False).split("\0")
    return any(
        name and Path(name).name not in (".gitignore", ".gitkeep") and not name.endswith(".dvc")
        for name in names
    )


def bring_in_data(dataset: Path, corrections: str | None) -> None:
    """`--temp`, `--queue` and `tune` run in a copy of what Git tracks. This links in the missing data."""
    checkout = scratch_dir().parent
    for area in (checkout / ".dvc/tmp", scratch_dir() / "tune"):
        if Path.cwd().is_relative_to(area):
            for path in filter(None, (str(dataset), corrections)):
                _bring_in(Path(path), checkout, area)
            descriptor = parse_yaml(dataset.read_bytes(), str(dataset)) if is_descriptor(dataset) else {}
            if folder := descriptor.get("folder"):
                _bring_in(beside(dataset, str(folder)), checkout, area)


def _bring_in(path: Path, checkout: Path, area: Path) -> None:
    source, place = checkout / path, Path(os.path.normpath(path.absolute()))
    if path.is_absolute() or not os.path.exists(source):  # noqa: PTH110 (Path.exists raises on long names)
        return
    unreachable = f"this run has a folder of its own, and cannot reach {path} from it: give an absolute path"
    if not place.is_relative_to(area):
        raise HalftoneError(unreachable)
    if place.is_relative_to(Path.cwd()):
        files = filter(Path.is_file, walk_files(source) if source.is_dir() else [source])
        missing = [file for file in files if not (place / file.relative_to(source)).exists()]
        if missing and not dvc_provides(path):
            for file in missing:
                link_or_copy(file.resolve(), place / file.relative_to(source))
    elif place.resolve() != source.resolve():
        if place.exists() and not place.is_symlink():
            raise HalftoneError(unreachable)
        place.unlink(missing_ok=True)
        place.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # runs side by side share this link
            place.symlink_to(source.resolve(), target_is_directory=source.is_dir())
