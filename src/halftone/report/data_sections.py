"""The reports' parts about the data: the audit, and what preprocessing found."""

from halftone.audit.results import DUPLICATES_FILE, SUSPECTS_FILE
from halftone.core.markup.blocks import Block, Code, Table, paragraph, table, warning
from halftone.core.spreadsheets import csv_text
from halftone.data.packed import NO_LABELS, SPLITS, TAG_SEPARATOR
from halftone.report.results import Results


def audit(results: Results) -> list[Block]:
    data, found = results.data, results.audit
    counts = {
        "Exact copies": data.duplicates,
        "Altered copies": data.altered_copies,
        "Across splits": data.leaks,
    }
    counts |= {"With two labels": data.label_conflicts, "Unreadable": data.skipped}
    if found.backbone:
        counts = {
            "Suspect labels": found.suspect_count,
            "Near-duplicates": found.duplicate_count,
            "Leaked test images": len(found.leaked_test_rows),
            **counts,
        }
        tables = Code(SUSPECTS_FILE.as_posix()), " and ", Code(DUPLICATES_FILE.as_posix())
        note = paragraph(
            f"Found with {found.backbone}. No file or label was changed. The full lists are ", *tables, "."
        )
    else:
        note = warning(
            "The audit has not run, so wrong labels would not show here. To look for them, set ",
            Code("audit.enabled"),
            " to true.",
        )
    return [table([{name: f"{count:,}" for name, count in counts.items()}]), note]


def relabelling_rows(results: Results) -> str:
    """No test image: relabelling it with a model's answer would raise that model's score."""
    suspects = (one for one in results.audit.suspects if one.picture.split != "test")
    rows = ((one.picture.file, TAG_SEPARATOR.join(one.suggested) or NO_LABELS) for one in suspects)
    return csv_text(_header(results), rows)


def dropping_rows(results: Results) -> str:
    """Of each pair, the one in the earlier split, and never a test image."""
    files = dict.fromkeys(pair.first.file for pair in results.audit.duplicates if pair.first.split != "test")
    return csv_text(_header(results), ((file, "") for file in files))


def _header(results: Results) -> list[str]:
    """With the label column's name in the header, the corrections apply to that column only."""
    return ["file", results.data.label_column or "label"]


def data(results: Results) -> list[Block]:
    data = results.data
    counts = {
        "Classes": len(data.classes),
        "Train": data.images["train"],
        "Validation": data.images["val"],
        "Test": data.images["test"],
    }
    strays = {
        "Ignored files": data.ignored_files,
        "Rows without files": data.rows_without_files,
        "Files without rows": data.files_without_rows,
        "Unlabelled": data.unlabelled,
    }
    counts |= {name: count for name, count in strays.items() if count}
    blocks: list[Block] = [table([{name: f"{count:,}" for name, count in counts.items()}])]
    blocks += [paragraph(note) for note in data.notes]
    if not data.images["val"]:
        blocks.append(paragraph("There is no validation split, so each run kept its last weights."))
    return blocks


def data_details(results: Results) -> dict[str, Table]:
    """Tables too long for the Markdown report, by title."""
    data = results.full_data
    counts = [
        [name, *(f"{data.class_counts[split][index]:,}" for split in SPLITS)]
        for index, name in enumerate(data.classes)
    ]
    details = {"Images in each class": Table(["Class", "Train", "Validation", "Test"], counts)}
    examples = [[kind.replace("_", " "), line] for kind, lines in data.examples for line in lines]
    examples += [["note", note] for note in data.notes if note not in results.data.notes]
    if examples:
        details["Examples of what was found"] = Table(
            ["Finding", "Example"], examples, frozenset({"Example"})
        )
    return details
