"""The reports' parts about single classes and their mistakes."""

from halftone.core.markup.blocks import Block, Table, paragraph, table
from halftone.core.markup.numbers import counted, label_list, percent
from halftone.evaluate.run_record import ClassScores, RunRecord, TestPredictions
from halftone.report.figures.confusion import confusions
from halftone.report.results import Results

CLASSES_SHOWN = 12


def classes(results: Results) -> list[Block]:
    record = results.ranked[0].main
    whole, count = class_table(record.classes, record.test.per_class), len(record.classes)
    scope = f"The {CLASSES_SHOWN} weakest of {count:,} classes" if count > CLASSES_SHOWN else "Weakest first"
    note = (
        f"{scope}, for {record.variant} on the test split. A figure that cannot draw a name gives its number."
    )
    return [Table(whole.columns, whole.rows[:CLASSES_SHOWN]), paragraph(note)]


def class_table(classes: list[str], scores: ClassScores) -> Table:
    """The weakest classes first."""
    order = sorted(range(len(classes)), key=lambda index: (not scores.images[index], scores.f1[index] or 0))
    return table(
        [
            {
                "Class": classes[index],
                "Number": str(index),
                "Images": f"{scores.images[index]:,}",
                "Recall": percent(scores.recall[index], 1),
                "Precision": percent(scores.precision[index], 1),
                "F1": percent(scores.f1[index], 1),
                "Average precision": percent(scores.average_precision[index], 1)
                if scores.average_precision
                else None,
                "Threshold": f"{scores.thresholds[index]:.2f}" if scores.thresholds else None,
            }
            for index in order
        ]
    )


def mistakes_overview(results: Results) -> list[Block]:
    rows = []
    for record in results.main_runs:
        names = record.classes
        recalls = record.test.per_class.recall
        found = [(recall, index) for index, recall in enumerate(recalls) if recall is not None]
        recall, weakest = min(found, default=(0.0, 0))
        rows.append(
            {
                "Variant": record.variant,
                "Weakest class": f"{names[weakest]} ({percent(recall, 1)} found)",
                "Commonest mistake": _commonest_mistake(record),
            }
        )
    return [table(rows, ("Weakest class", "Commonest mistake"))]


def _commonest_mistake(record: RunRecord) -> str:
    names, outcomes = record.classes, record.test.outcomes
    if outcomes.correct.all():
        return "none"
    if isinstance(outcomes, TestPredictions):
        label, prediction, images = confusions(outcomes).iloc[0]
        return f"{names[label]} taken for {names[prediction]} ({counted(images, 'image')})"
    missed, invented = outcomes.labels & ~outcomes.predictions, outcomes.predictions & ~outcomes.labels
    kinds = {"missed": missed.sum(0), "wrongly given": invented.sum(0)}
    kind = max(kinds, key=lambda name: kinds[name].max())
    return f"{names[kinds[kind].argmax()]} {kind} ({counted(int(kinds[kind].max()), 'image')})"


def named(classes: list[str], target: int | list[int]) -> str:
    return label_list([classes[index] for index in (target if isinstance(target, list) else [target])])
