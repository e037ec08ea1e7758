"""The reports' part on whether more labels would help."""

from halftone.core.markup.blocks import Block, Code, paragraph, table
from halftone.core.markup.numbers import counted, first_few, percent
from halftone.evaluate.learning_curve import FEWEST_MISTAKES, FEWEST_OF_A_CLASS, POINTS_FITTED
from halftone.evaluate.run_record import CrossValidation, RunRecord
from halftone.metrics import class_counts
from halftone.report.results import Results


def more_labels(results: Results, record: RunRecord, cv: CrossValidation) -> list[Block]:
    metric = record.headline_label
    text = f"Cross-validated, {record.variant} has a {metric} of {cv.score}. "
    if cv.forecast:
        text += (
            f"With {cv.forecast.labels:,} training labels, twice as many as now, expect "
            f"{cv.forecast}. That supposes that the new labels are like those so far, and "
            "that the error goes on falling as a power of their number."
        )
    else:
        text += "There are too few labels for a forecast."
    blocks: list[Block] = [paragraph(text)]
    if results.data.unlabelled:
        waiting = counted(results.data.unlabelled, "photo has", "photos have")
        blocks.append(
            paragraph(f"{waiting} no label yet. ", Code("halftone label"), " picks the most useful.")
        )
    points = {f"{point.labels:,}": point for point in cv.curve}
    if cv.forecast:
        points[f"{cv.forecast.labels:,} (forecast)"] = cv.forecast
    row = {"Training labels": f"{metric} (95 % interval)"} | {size: str(at) for size, at in points.items()}
    blocks.append(table([row]))
    return blocks + _class_gains(record, cv) if cv.forecast else blocks


def _class_gains(record: RunRecord, cv: CrossValidation) -> list[Block]:
    rule = (
        f"A class is named only if at least {FEWEST_OF_A_CLASS} of its images are scored, with "
        f"{FEWEST_MISTAKES} mistakes or more, and its curve has risen by more than chance explains."
    )
    images = class_counts(cv.outcomes.labels, cv.outcomes.predictions, len(record.classes)).images
    if small := [name for at, name in enumerate(record.classes) if images[at] < FEWEST_OF_A_CLASS]:
        rule += f" Too few images to tell: {first_few(small)}."
    if not cv.gains:
        return [paragraph(f"The labels do not show which class would gain most. {rule}")]
    measure = "Average precision" if record.task.multi_label else "Recall"
    rows = [
        {
            "Class that would gain most": record.classes[gain.label],
            "Images": f"{gain.images:,}",
            f"{measure} with {cv.curve[-POINTS_FITTED].labels:,} labels in all": percent(gain.earlier, 1),
            f"With {cv.score.labels:,}": percent(gain.now, 1),
        }
        for gain in cv.gains
    ]
    return [paragraph(rule), table(rows)]
