"""`data/leaks.json`: held-out images that do not count, since the audit found a copy in another split."""

from pathlib import Path

from pydantic import Field

from halftone.core.versioned import Versioned
from halftone.data.packed import PREPARED_DIR, PackedSplit, Split

LEAKS_FILE = PREPARED_DIR.with_name("leaks.json")


class Leaks(Versioned):
    """Models depend on this file, so it says nothing more while there are none."""

    data_digest: str | None = None
    rows: dict[Split, list[int]] = Field(default_factory=dict)


def counted_split(folder: Path, name: Split) -> PackedSplit:
    """The images of a prepared split that scores and choices may use."""
    split = PackedSplit(folder, name)
    if (path := folder.with_name(LEAKS_FILE.name)).is_file():
        leaks = Leaks.load(path)
        if leaks.data_digest == split.info.digest and name in leaks.rows:
            split.leave_out(leaks.rows[name])
    return split
