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
    edits: bytes
    # Files that Git does not know. Data that it ignores is brought in by the trial's own stages.
    loose: list[Path]
    # Of all that decides a trial's result.
    digest: str

    @classmethod
    def take(cls, params: Params) -> Self:
        if try_git("rev-parse", "--verify", "HEAD").returncode:
            raise HalftoneError("DVC's experiments need a Git repository with a commit")
        head, dataset, workspace = (
            git("rev-parse", "HEAD"),
            Path(str(params["dataset"])),
            Revision(WORKSPACE, None),
        )
        check_pulled(dataset)
        data, added = dataset_hash(workspace, dataset), pointer_hash(workspace, dataset)
        if added and data != added:
            raise HalftoneError(f"{dataset} has changed, and trials get it from DVC: run `dvc add {dataset}`")
        unknown = [
            Path(name) for name in git("ls-files", "--others", "--exclude-standard", "-z").split("\0") if name
        ]
        needed = (
            "custom",
            "src",
            "stages",
            "data",
            *_RESULTS,
            str((params.get("data") or {}).get("corrections")),
        )
        unknown = [path for path in unknown if path.suffix == ".dvc" or any(map(path.is_relative_to, needed))]
        fetch_versioned_imports()
        digest = hashlib.sha256(f"{head} {data}".encode())
        changed = git("diff", "HEAD", "--name-only", "--relative", "-z").split("\0")
        for path in sorted([*unknown, *map(Path, filter(None, changed))]):
            if path.parts[0] not in _RESULTS:
                digest.update(bytes(path) + (path.read_bytes() if path.is_file() else b""))
        edits = try_git("diff-index", "--binary", "--patch", "HEAD").stdout
        return cls(head, git("rev-parse", "--show-prefix"), edits, unknown, digest.hexdigest())

    def clone(self, name: str) -> Path:
        """Returns the project's folder in it."""
        from dvc.repo import Repo

        remove_clone(name)
        root, source = _clone_dir(name), git("rev-parse", "--show-toplevel")
        git("clone", "--quiet", "--shared", "--no-checkout", source, str(root))
        git("checkout", "--quiet", "-B", "trial", self.head, folder=root)
        if self.edits:
            (patch := root / ".git/edits.patch").write_bytes(self.edits)
            git("apply", "--index", "--whitespace=nowarn", str(patch), folder=root)
        project = root / self.prefix
        for path in self.loose:
            (project / path).parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():  # a link to one
                shutil.copytree(path, project / path, copy_function=link_or_copy, dirs_exist_ok=True)
            else:
                shutil.copyfile(path, project / path)
        git("add", "--all", folder=project)
        known = has_git_identity(Path())
        for key, otherwise in (("user.name", "Halftone"), ("user.email", "halftone@localhost")):
            git("config", key, git("config", key) if known else otherwise, folder=root)
        with Repo() as own, Repo(str(project)) as trial, trial.config.edit("local") as config:
            # Remotes and their credentials. DVC has made their paths absolute, and writes them from here.
            config.update(own.config.load_one("local"))
            # Unless the project has chosen, links, or every trial would copy the data.
            config["cache"] = {"type": "reflink,hardlink,copy", **own.config["cache"]}
            config["cache"]["dir"] = own.cache.local_cache_dir
        return project

    def variables(self) -> dict[str, str]:
        return {SCRATCH_OWNER: str(scratch_dir().parent)}

    def collect(self, name: str) -> None:
        """Brings a finished experiment home."""
        reference = self.reference(name)
        git(
            "fetch",
            "--quiet",
            "--no-write-fetch-head",
            "--no-auto-gc",
            str(_clone_dir(name)),
            f"+{reference}:{reference}",
        )

    def reference(self, name: str) -> str:
        return f"refs/exps/{self.head[:2]}/{self.head[2:]}/{name}"


def _clone_dir(name: str) -> Path:
    # By process: a trial of a killed search may still be running in its own.
    return scratch_dir() / "tune" / f"{name}.{os.getpid()}"


def remove_clone(name: str) -> None:
    shutil.rmtree(_clone_dir(name), ignore_errors=True)
