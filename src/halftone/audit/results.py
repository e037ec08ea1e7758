"""What the audit found: two tables in full, and `findings.json` with what the report shows of them."""

from pathlib import Path

from pydantic import BaseModel, Field

from halftone.core.versioned import Versioned
from halftone.data.packed import Split

FINDINGS_FILE = Path("metrics/audit/findings.json")
SUSPECTS_FILE = FINDINGS_FILE.with_name("suspect_labels.csv")
DUPLICATES_FILE = FINDINGS_FILE.with_name("near_duplicates.csv")


class Picture(BaseModel):
    file: str
    split: Split
    row: int
    labels: list[str]


class Suspect(BaseModel):
    picture: Picture
    suggested: list[str]
    score: float


class NearDuplicate(BaseModel):
    first: Picture
    second: Picture
    similarity: float


class AuditFindings(Versioned):
    # None while audit.enabled is false.
    backbone: str | None = None
    suspect_count: int = 0
    duplicate_count: int = 0
    # Only the first few, which the report shows.
    suspects: list[Suspect] = Field(default_factory=list)
    duplicates: list[NearDuplicate] = Field(default_factory=list)
    # Rows of the whole test split that have a copy in train or validation.
    leaked_test_rows: list[int] = Field(default_factory=list)
