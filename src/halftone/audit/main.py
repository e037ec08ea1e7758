"""The audit stage: suspect labels and near-duplicates. Held-out copies are left out of scores."""

from typing import Any

from halftone.audit.results import DUPLICATES_FILE, FINDINGS_FILE, SUSPECTS_FILE, AuditFindings
from halftone.core.files import write_text
from halftone.core.spreadsheets import csv_text
from halftone.data.leaks import LEAKS_FILE, Leaks
from halftone.data.packed import INFO_FILE, PREPARED_DIR, TAG_SEPARATOR, DatasetInfo
from halftone.features.tables import AUDIT_TABLES, FeatureTable, TableList

SUSPECTS_SHOWN, DUPLICATES_SHOWN = 36, 18


def main(settings: dict[str, Any]) -> None:
    backbone, findings, leaks = settings["backbone"], AuditFindings(), Leaks()
    if backbone and not DatasetInfo.load(PREPARED_DIR / INFO_FILE).needs_labels:
        from halftone.audit.findings import audit  # only now, since faiss and SciPy load slowly

        findings, leaks = audit(FeatureTable.load(TableList.load(AUDIT_TABLES).paths()[0]), backbone)
        print(
            f"{findings.suspect_count:,} suspect label(s) in {SUSPECTS_FILE}\n"
            f"{findings.duplicate_count:,} pair(s) of near-duplicates in {DUPLICATES_FILE}; "
            f"{len(findings.leaked_test_rows):,} test image(s) have a copy in another split"
        )
        for split, rows in leaks.rows.items():
            print(f"{len(rows):,} {split} image(s) are left out of all scores, since they have such a copy")
    leaks.save(LEAKS_FILE)
    cell = TAG_SEPARATOR.join
    suspects = (
        (one.picture.file, one.picture.split, cell(one.picture.labels), cell(one.suggested), one.score)
        for one in findings.suspects
    )
    write_text(SUSPECTS_FILE, csv_text(["file", "split", "label", "suggested", "score"], suspects))
    pairs = (
        (p.first.file, p.second.file, p.first.split, p.second.split, p.similarity)
        for p in findings.duplicates
    )
    write_text(DUPLICATES_FILE, csv_text(["file_a", "file_b", "split_a", "split_b", "similarity"], pairs))
    del findings.suspects[SUSPECTS_SHOWN:], findings.duplicates[DUPLICATES_SHOWN:]
    findings.save(FINDINGS_FILE)
