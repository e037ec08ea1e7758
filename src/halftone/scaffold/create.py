"""Makes a committed Git and DVC project."""

import shutil
import subprocess
import sys
from pathlib import Path

from halftone.core.errors import HalftoneError
from halftone.core.files import write_bytes
from halftone.core.git import git, has_git_identity
from halftone.core.params import editable_yaml, yaml_text
from halftone.formats.image_files import is_hidden, walk_files
from halftone.ingest.descriptor import is_descriptor
from halftone.ingest.location import check_exists
from halftone.scaffold.origin import ORIGIN_FILE, Origin
from halftone.scaffold.template import template

PHOTOS_DIR = Path("data/photos")


def create_project(folder: Path, data: Path | None = None, in_place: bool = False) -> None:
    """With `data`, the project uses the installed package. Without, it gets its own copy and the sample."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HalftoneError(f"{folder} is not an empty folder")
    if data is not None:
        check_exists(data)
        if folder.resolve().is_relative_to(data.resolve()):
            raise HalftoneError(f"{folder} lies inside the data, {data}. Put the project beside it")
    existed = folder.exists()
    try:
        _fill(folder, data, in_place)
    except BaseException:
        for entry in list(folder.iterdir()) if existed else [folder] * folder.exists():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        raise


def _fill(folder: Path, data: Path | None, in_place: bool) -> None:
    files = template(own_code=data is None)
    for name, content in files.items():
        write_bytes(folder / name, content)
    Origin.of(files, own_code=data is None).save(folder / ORIGIN_FILE)
    git("init", "--initial-branch=main", folder=folder)
    if data is not None:
        params = editable_yaml(files["params.yaml"])
        params["dataset"] = _adopt(data, folder, in_place).as_posix()
        write_bytes(folder / "params.yaml", yaml_text(params).encode())
    git("add", "--all", folder=folder)
    identity = (
        []
        if has_git_identity(folder)
        else ["-c", "user.name=Halftone", "-c", "user.email=halftone@localhost"]
    )
    git(*identity, "commit", "--message=Start a Halftone project", folder=folder)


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
    command = [sys.executable, "-m", "dvc", "add", str(target)]
    if (added := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
        raise HalftoneError(f"`dvc add {target}` failed: {added.stderr.strip()}")
    return target
