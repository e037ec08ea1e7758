"""The project's files as DVC sees them. Importing DVC is slow, so each function avoids it where it can."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from halftone.core.errors import HalftoneError


def hidden_by_dvcignore(folder: Path) -> Callable[[Path], bool]:
    """A test for the paths in this folder. DVC notices no change in such a file, so no result may use it."""
    root = Path.cwd()
    if not (root / ".dvc").is_dir() or not Path(os.path.normpath(root / folder)).is_relative_to(root):
        return lambda path: False
    from dvc.fs import localfs
    from dvc.ignore import DvcIgnoreFilter

    ignore = DvcIgnoreFilter(localfs, str(root))
    # A descriptor's folder may be hidden as a whole, to spare DVC the walk.
    if ignore.is_ignored_dir(str(folder)):
        return lambda path: False
    return lambda path: ignore.is_ignored(localfs, str(path))


def dvc_provides(path: Path) -> bool:
    """Whether DVC can pull it, or a stage makes it."""
    return bool(_providers(path))


def made_by_a_stage(path: Path) -> str | None:
    """The stage or import that makes it, or a part of it."""
    return next((name for name, makes in _providers(path).items() if makes), None)


def _providers(path: Path) -> dict[str, bool]:
    if not (Path("dvc.yaml").is_file() and Path(".dvc").is_dir()):
        return {}
    from dvc.repo import Repo

    place = path.resolve()
    with Repo() as repo:
        return {
            out.stage.addressing: bool(out.stage.cmd or out.stage.is_import)
            for out in repo.index.outs
            if out.is_in_repo
            and (place.is_relative_to(out.fs_path) or Path(out.fs_path).is_relative_to(place))
        }


def fetch_versioned_imports() -> None:
    """DVC checks them out from a cache of their own, which `dvc import-url` leaves empty."""
    from dvc.repo import Repo

    with Repo() as repo:
        imports = [out for out in repo.index.outs if out.stage.is_versioned_import]
        caches = {
            out.stage.relpath: repo.index.data["repo"].storage_map[out.index_key[1]].cache for out in imports
        }
    for pointer, cache in caches.items():
        if not Path(cache.path).exists():
            run_dvc("fetch", pointer)


def run_dvc(*arguments: str, folder: Path = Path()) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "dvc", *arguments], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        raise HalftoneError(f"`dvc {' '.join(arguments)}` failed: {done.stderr.strip()}")
