"""`data/fetched/manifest.json`: where the dataset's files are, and what they held."""

from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import Field

from halftone.config.layout import Part
from halftone.core.versioned import Versioned

FETCHED_DIR = Path("data/fetched")
MANIFEST_FILE = FETCHED_DIR / "manifest.json"
CORRECTIONS_FILE = FETCHED_DIR / "corrections.csv"
UNREADABLE = "unreadable"


class Manifest(Versioned):
    """Paths are percent-encoded, since JSON cannot hold every file name."""

    # 2 added `join` to a layout's parts.
    VERSION = 2

    root: str
    # SHA-256 by path from the root.
    files: dict[str, str]
    # Hidden files and folders.
    hidden: list[str] = Field(default_factory=list)
    # From a descriptor.
    class_names: dict[str, str] = Field(default_factory=dict)
    layout: list[Part] | None = None
    exclude: list[str] = Field(default_factory=list)


def encode_path(path: Path) -> str:
    return quote(path.as_posix(), safe="/ ", errors="surrogateescape")


def decode_path(text: str) -> str:
    return unquote(text, errors="surrogateescape")
