"""The project as a search began, and clones of it for the trials.

`dvc exp run --temp` edits the workspace and detaches HEAD for a moment, and a kill would leave them so. In a
clone that shares DVC's cache, nothing of the user's is touched, and they can go on working.
"""

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from halftone.core.errors import HalftoneError
from halftone.core.files import SCRATCH_OWNER, link_or_copy, scratch_dir
from halftone.core.git import git, has_git_identity, try_git
from halftone.core.params import Params
from halftone.data.sources.dvc_view import fetch_versioned_imports
from halftone.data.sources.pulled import check_pulled
from halftone.review.revisions import WORKSPACE, Revision
from halftone.review.staleness import dataset_hash, pointer_hash

_RESULTS = ("metrics", "dvc.lock")


@dataclass(frozen=True)
class Snapshot:
    head: str
    # The project's folder within its repository.
    prefix: str
    # Uncommitted changes, as a patch.
    edits: bytes
    # Files to copy into each clone. A trial's `plan` stage links in the data that Git ignores.
    untracked: list[Path]
    # A digest of all that decides a trial's result.
    digest: str

    @classmethod
    def take(cls, params: Params) -> Self:
        if try_git("rev-parse", "--verify", "HEAD").returncode:
            raise HalftoneError("DVC's experiments need a Git repository with a commit")
        head, workspace = git("rev-parse", "HEAD"), Revision(WORKSPACE, None)
        dataset = Path(str(params["dataset"]))
        check_pulled(dataset)
        data, added = dataset_hash(workspace, dataset), pointer_hash(workspace, dataset)
        if added and data != added:
            raise HalftoneError(f"{dataset} has changed, and trials get it from DVC: run `dvc add {dataset}`")
        corrections = str((params.get("data") or {}).get("corrections"))
        needed = ("custom", "src", "stages", "data", *_RESULTS, corrections)
        untracked = [
            path
            for path in map(Path, git("ls-files", "--others", "--exclude-standard", "-z").split("\0"))
            if path.suffix == ".dvc" or any(map(path.is_relative_to, needed))
        ]
        fetch_versioned_imports()
        digest = hashlib.sha256(f"{head} {data}".encode())
        changed = git("diff", "HEAD", "--name-only", "--relative", "-z").split("\0")
        for path in sorted([*untracked, *map(Path, filter(None, changed))]):
            if path.parts[0] not in _RESULTS:
                digest.update(bytes(path) + (path.read_bytes() if path.is_file() else b""))
        edits = try_git("diff-index", "--binary", "--patch", "HEAD").stdout
        return cls(head, git("rev-parse", "--show-prefix"), edits, untracked, digest.hexdigest())

    def clone(self, name: str) -> Path:
        """Makes a clone for one trial, and returns the project's folder in it."""
        from dvc.repo import Repo

        remove_clone(name)
        root, source = _clone_dir(name), git("rev-parse", "--show-toplevel")
        git("clone", "--quiet", "--shared", "--no-checkout", source, str(root))
        git("checkout", "--quiet", "-B", "trial", self.head, folder=root)
        if self.edits:
            (patch := root / ".git/edits.patch").write_bytes(self.edits)
            git("apply", "--index", "--whitespace=nowarn", str(patch), folder=root)
        project = root / self.prefix
        for path in self.untracked:
            (project / path).parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():  # a link to one
                shutil.copytree(path, project / path, copy_function=link_or_copy, dirs_exist_ok=True)
            else:
                shutil.copyfile(path, project / path)
        git("add", "--all", folder=project)
        known = has_git_identity(Path())
        for key, otherwise in (("user.name", "Halftone"), ("user.email", "halftone@localhost")):
            git("config", key, git("config", key) if known else otherwise, folder=root)
        with Repo() as repo, Repo(str(project)) as trial, trial.config.edit("local") as config:
            # Remotes and their credentials. DVC rewrites relative paths for the clone.
            config.update(repo.config.load_one("local"))
            # Links by default, or every trial would copy the data.
            config["cache"] = {"type": "reflink,hardlink,copy", **repo.config["cache"]}
            config["cache"]["dir"] = repo.cache.local_cache_dir
        return project

    def variables(self) -> dict[str, str]:
        return {SCRATCH_OWNER: str(scratch_dir().parent)}

    def collect(self, name: str) -> None:
        """Fetches a finished experiment from its clone."""
        refspec = f"+{self.reference(name)}:{self.reference(name)}"
        git("fetch", "--quiet", "--no-write-fetch-head", "--no-auto-gc", str(_clone_dir(name)), refspec)

    def reference(self, name: str) -> str:
        return f"refs/exps/{self.head[:2]}/{self.head[2:]}/{name}"


def _clone_dir(name: str) -> Path:
    # With the process id, since a trial of a killed search may still be running in its clone.
    return scratch_dir() / "tune" / f"{name}.{os.getpid()}"


def remove_clone(name: str) -> None:
    shutil.rmtree(_clone_dir(name), ignore_errors=True)
