"""A name on the hub moves with its branch. A project keeps the commit that it first got, for everyone."""

from pathlib import Path

from filelock import FileLock

from halftone.core.files import scratch_dir
from halftone.models.backbones.hub import Repository
from halftone.models.provenance import PINS_FILE, Pins


def read_pins(root: Path = Path()) -> Pins:
    return Pins.load(root / PINS_FILE) if (root / PINS_FILE).is_file() else Pins()


def pinned(repository: Repository) -> Repository:
    if repository.is_pinned:
        return repository
    key = str(repository)
    return Repository(repository.name, read_pins().commits.get(key) or _pin(repository, key))


def _pin(repository: Repository, key: str) -> str:
    # A --temp or queued run lacks the pins that its checkout has not committed yet.
    commit = read_pins(scratch_dir().parent).commits.get(key) or repository.current_commit()
    scratch_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(scratch_dir() / "pins.lock"):
        commits = {key: commit} | read_pins().commits
        Pins(commits=dict(sorted(commits.items()))).save(PINS_FILE)
    return commits[key]
