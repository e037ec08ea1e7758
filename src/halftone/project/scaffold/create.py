"""Makes a committed Git and DVC project."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from halftone.core.errors import HalftoneError
from halftone.core.files import write_bytes
from halftone.core.git import git, has_git_identity
from halftone.core.params import editable_yaml, yaml_text
from halftone.data.images.files import is_hidden, walk_files
from halftone.data.sources.descriptor import is_descriptor
from halftone.data.sources.dvc_view import run_dvc
from halftone.data.sources.location import check_exists
from halftone.project.scaffold.template import ORIGIN_FILE, Origin, template, workflow_file

PHOTOS_DIR = Path("data/photos")
CORRECTIONS_FILE = "corrections.csv"


def create_project(folder: Path, data: Path, in_place: bool = False) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HalftoneError(f"{folder} is not an empty folder")
    check_exists(data)
    if folder.resolve().is_relative_to(data.resolve()):
        raise HalftoneError(f"{folder} lies inside the data, {data}. Put the project beside it")
    with ExitStack() as undo:
        undo.callback(_clear, folder, existed=folder.exists())
        _fill(folder, data, in_place, undo)
        undo.pop_all()


def _clear(folder: Path, existed: bool) -> None:
    for entry in list(folder.glob("*")):
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    if folder.exists() and not existed:
        folder.rmdir()


def _fill(folder: Path, data: Path, in_place: bool, undo: ExitStack) -> None:
    prefix = _join_or_start_repository(folder)
    files = template(prefix)
    paths = [".", workflow_file(prefix)]
    if (workflow := folder / workflow_file(prefix)).exists():
        raise HalftoneError(f"{workflow.resolve()} is in the way of this project's review workflow")
    undo.callback(workflow.unlink, missing_ok=True)
    undo.callback(
        git, "rm", "-r", "--cached", "--force", "--ignore-unmatch", *paths, folder=folder, check=False
    )
    for name, content in files.items():
        write_bytes(folder / name, content)
    Origin.of(files).save(folder / ORIGIN_FILE)
    params = editable_yaml(files["params.yaml"])
    params["dataset"] = _adopt(data, folder, in_place).as_posix()
    params["audit"]["enabled"], params["data"]["corrections"] = True, CORRECTIONS_FILE
    write_bytes(folder / "params.yaml", yaml_text(params).encode())
    write_bytes(folder / CORRECTIONS_FILE, b"file,label\n")
    # By path, so that whatever else is staged in an enclosing repository stays out of the commit.
    git("add", "--all", *paths, folder=folder)
    # That repository's ignore rules may cover a file that DVC needs in every clone.
    git("add", "--force", *files, CORRECTIONS_FILE, folder=folder)
    fallback = ["-c", "user.name=Halftone", "-c", "user.email=halftone@localhost"]
    identity = [] if has_git_identity(folder) else fallback
    git(*identity, "commit", "--message=Start a Halftone project", *paths, folder=folder)


def _join_or_start_repository(folder: Path) -> str:
    """Returns the folder's path within it. A repository inside another would be left out of its clones."""
    write_bytes(folder / "dvc.yaml", b"")
    if not git(
        "ls-files", "--others", "--cached", "--exclude-standard", "dvc.yaml", folder=folder, check=False
    ):
        # DVC reads no other format, whatever GIT_DEFAULT_HASH asks for.
        git("init", "--initial-branch=main", "--object-format=sha1", folder=folder)
    elif git("rev-parse", "--show-object-format", folder=folder) != "sha1":
        raise HalftoneError(
            f"{folder} lies in a SHA-256 Git repository, which DVC cannot read. Put it elsewhere"
        )
    return git("rev-parse", "--show-prefix", folder=folder)


def _adopt(data: Path, folder: Path, in_place: bool) -> Path:
    """Returns the value for `dataset`."""
    # A descriptor's paths start from its own folder.
    if in_place or is_descriptor(data):
        return data.resolve()
    if data.is_dir():
        target = PHOTOS_DIR
        copies = {
            file: target / file.relative_to(data) for file in walk_files(data) if not is_hidden(file.name)
        }
    else:
        target = PHOTOS_DIR.with_name(PHOTOS_DIR.name + "".join(data.suffixes[-2:]))
        copies = {data: target}
    if not copies:
        raise HalftoneError(f"{data} holds no files")
    for source, copy in copies.items():
        (folder / copy).parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(source, folder / copy)
        except OSError as error:
            raise HalftoneError(f"cannot copy {source}: {error.strerror}") from None
    run_dvc("add", str(target), folder=folder)
    return target
