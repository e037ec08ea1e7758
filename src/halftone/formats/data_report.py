"""What preprocessing found in the data: `metrics/data.json`."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from halftone.formats.packed import Split
from halftone.formats.versioned import Versioned

DATA_REPORT_FILE = Path("metrics/data.json")
FILES_LIST = Path("metrics/audit/files.csv")
MAX_EXAMPLES = 10


class Examples(BaseModel):
    """Up to MAX_EXAMPLES lines for each count of the same name. They hold users' file names: escape them."""

    skipped: list[str] = []
    duplicates: list[str] = []
    leaks: list[str] = []
    label_conflicts: list[str] = []
    ignored_files: list[str] = []
    rows_without_files: list[str] = []
    files_without_rows: list[str] = []


class DataReport(Versioned):
    """`images` and `class_counts` are what was packed; the findings cover the data before `limit`."""

    classes: list[str]
    images: dict[Split, int]
    # For each split, a count for each of `classes`, in that order.
    class_counts: dict[Split, list[int]]
    # Images that could not be decoded.
    skipped: int = 0
    # Images whose pixels equal an earlier image's.
    duplicates: int = 0
    # Validation images that are also in train, and test images that are also in train or validation.
    leaks: int = 0
    # Pictures that appear under more than one label.
    label_conflicts: int = 0
    # Hidden, stray and unlabelled files.
    ignored_files: int = 0
    rows_without_files: int = 0
    files_without_rows: int = 0
    examples: Examples = Examples()
    # How the data was read, such as "class folders".
    layout: str = ""
    # Sentences for the reader: choices made for them, and weaknesses of the data.
    notes: list[str] = Field(default_factory=list)
    # `dataset`, `limit` and `data` as params.yaml had them, to tell when this report is stale.
    params: dict[str, Any] = Field(default_factory=dict)
    # For the same purpose: of the prepared data, and of the file that data.corrections names.
    digest: str | None = None
    corrections_digest: str | None = None
