"""The thresholds that `--accept` would use, for the report."""

from pathlib import Path

from halftone.evaluate.run_record import Acceptance
from halftone.inference.promises import find_promise, labels_needed
from halftone.models.held_out import load_held_out

PRECISIONS = (0.9, 0.95, 0.98, 0.99)


def promises(folder: Path) -> list[Acceptance]:
    if (answers := load_held_out(folder)) is None:
        return []
    rows = [Acceptance(precision=precision, photos=len(answers.right)) for precision in PRECISIONS]
    for row in rows:
        if found := find_promise(answers, row.precision):
            row.threshold, row.coverage = round(found.threshold, 4), round(found.coverage, 4)
        else:
            row.more_labels = labels_needed(answers, row.precision)
    return rows
