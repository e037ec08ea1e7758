"""What a project's results were made from. Git keeps both files, so that colleagues and reviews see them."""

from pathlib import Path

from pydantic import Field

from halftone.config.network import Commit
from halftone.core.versioned import Versioned

PINS_FILE = Path("metrics/backbones.json")
SOURCES_FILE = Path("metrics/sources.json")


class Pins(Versioned):
    # What each `owner/name` or `owner/name@branch` on the hub stood for when the project first used it.
    commits: dict[str, Commit] = Field(default_factory=dict)


class Sources(Versioned):
    # By path, the digest of each of the project's files that decides a score.
    files: dict[str, str]
    # The pins that the runs used.
    commits: dict[str, Commit]
