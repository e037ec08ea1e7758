"""A project's files as they are in the workspace, a Git revision or a DVC experiment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from halftone.core.errors import HalftoneError
from halftone.core.git import try_git
from halftone.core.versioned import Versioned

WORKSPACE = "workspace"

Format = TypeVar("Format", bound=Versioned)


@dataclass(frozen=True)
class Revision:
    name: str  # as the user gave it
    commit: str | None  # None is the workspace

    @classmethod
    def find(cls, name: str) -> Self:
        if name == WORKSPACE:
            return cls(name, None)
        if (inside := try_git("rev-parse", "--git-dir")).returncode:
            reason = inside.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")
            raise HalftoneError(f"cannot look up {name!r}: {reason}")
        commit = _commit(name) or _experiment(name)
        if commit is None:
            raise HalftoneError(
                f"{name!r} is not a Git revision, a DVC experiment or `workspace`: "
                "`git log` and `dvc exp list --all-commits` show the choices"
            )
        return cls(name, commit)

    def read(self, path: Path) -> bytes | None:
        """The file at `path` from the project's root, which may be a folder inside the repository."""
        if self.commit is None:
            return path.read_bytes() if path.is_file() else None
        shown = try_git("cat-file", "blob", f"{self.commit}:./{path.as_posix()}")
        return None if shown.returncode else shown.stdout

    def parsed(self, kind: type[Format], path: Path) -> Format | None:
        content = self.read(path)
        return None if content is None else kind.parse(content, self.source(path))

    def holds(self, path: Path) -> bool:
        if self.commit is None:
            return path.exists()
        return not (
            path.is_absolute() or try_git("cat-file", "-e", f"{self.commit}:./{path.as_posix()}").returncode
        )

    def holds_in_part(self, folder: Path) -> bool:
        """Whether some of it may be kept from Git, as what was given to `dvc add` is."""
        if self.commit is None:
            return False
        listed = try_git("ls-tree", "-r", "-z", "--name-only", self.commit, "--", folder.as_posix()).stdout
        return any(name.endswith((b".dvc", b".gitignore")) for name in listed.split(b"\0"))

    def source(self, path: Path) -> str:
        return f"{path.as_posix()} in {self.name}"


def _commit(name: str) -> str | None:
    found = try_git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    commit = found.stdout.decode().strip()
    # Git also accepts ^NAME, which means everything but that commit.
    return commit if found.returncode == 0 and commit.isalnum() else None


def _experiment(name: str) -> str | None:
    """DVC keeps an experiment at refs/exps/<its baseline commit, split after two digits>/<its name>."""
    listing = try_git("for-each-ref", "--format=%(objectname) %(refname)", "refs/exps/??/*/*").stdout
    by_baseline = {}
    for line in listing.decode(errors="replace").splitlines():
        commit, reference = line.split(" ", 1)
        _, _, head, tail, experiment = reference.split("/", 4)
        if experiment == name:
            by_baseline[head + tail] = commit
    if len(by_baseline) <= 1:
        return next(iter(by_baseline.values()), None)
    if (current := _commit("HEAD")) in by_baseline:
        return by_baseline[current]
    commits = ", ".join(commit[:10] for commit in by_baseline.values())
    raise HalftoneError(f"several experiments are called {name!r}: give one of their commits, {commits}")
