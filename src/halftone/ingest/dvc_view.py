"""The project's files as DVC sees them. Importing DVC is slow, so each function first asks if it must."""

import os
from collections.abc import Callable
from pathlib import Path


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
    """Whether it is DVC's to pull, or a stage's to make."""
    if not (Path("dvc.yaml").is_file() and Path(".dvc").is_dir()):
        return False
    from dvc.repo import Repo

    with Repo() as repo:
        outputs = [Path(output.fs_path) for output in repo.index.outs if output.is_in_repo]
    return any(path.resolve().is_relative_to(out) or out.is_relative_to(path.resolve()) for out in outputs)
