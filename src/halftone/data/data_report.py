"""What preprocessing found in the data: `metrics/data.json`, and a fuller copy that Git does not keep."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from halftone.core.versioned import Versioned
from halftone.data.packed import Split

DATA_REPORT_FILE = Path("metrics/data.json")
# With the examples and the whole notes. They name files, and a file's name may be a patient's.
FULL_REPORT_FILE = Path("metrics/audit/data.json")
FILES_LIST = Path("metrics/audit/files.csv")
MAX_EXAMPLES = 10


class Examples(BaseModel):
    """Up to MAX_EXAMPLES lines for each count of the same name. They hold users' file names: escape them."""

    skipped: list[str] = []
    duplicates: list[str] = []
    altered_copies: list[str] = []
    leaks: list[str] = []
    label_conflicts: list[str] = []
    ignored_files: list[str] = []
    rows_without_files: list[str] = []
    files_without_rows: list[str] = []
    unlabelled: list[str] = []


class DataReport(Versioned):
    """`images` and `class_counts` are what was packed; the findings cover the data before `limit`."""

    VERSION = 2

    classes: list[str]
    images: dict[Split, int]
    # For each split, a count for each of `classes`, in that order.
    class_counts: dict[Split, list[int]]
    # Images that could not be decoded.
    skipped: int = 0
    # Images whose pixels equal an earlier image's.
    duplicates: int = 0
    # Images that are a resized, recompressed, mirrored or cropped copy of an earlier one.
    altered_copies: int = 0
    # Validation images with a copy in train, and test images with one in train or validation.
    leaks: int = 0
    # Pictures that appear under more than one label.
    label_conflicts: int = 0
    # Hidden, stray and unlabelled files.
    ignored_files: int = 0
    rows_without_files: int = 0
    files_without_rows: int = 0
    # Images that nobody has labelled. `images` does not count them.
    unlabelled: int = 0
    # The splits that were cut here, and are not the data's own.
    cut: list[Split] = Field(default_factory=list)
    # The groups that a column names. None without one.
    groups: int | None = None
    examples: Examples = Examples()
    # How the data was read, such as "class folders".
    layout: str = ""
    # The one column of a table that gave the labels, if that is how they came.
    label_column: str | None = None
    # Sentences for the reader: choices made for them, and weaknesses of the data.
    notes: list[str] = Field(default_factory=list)
    # Sentences that belong beside the score, since it may mislead without them.
    warnings: list[str] = Field(default_factory=list)
    # `dataset`, `limit` and `data` as params.yaml had them, to tell when this report is stale.
    params: dict[str, Any] = Field(default_factory=dict)
    # For the same purpose: of the prepared data, and of the file that data.corrections names.
    digest: str | None = None
    corrections_digest: str | None = None
