"""The reports' part about calibration, unknown images and promised precision."""

from halftone.core.markup.blocks import Block, Code, paragraph, table, warning
from halftone.core.markup.numbers import percent
from halftone.evaluate.run_record import Acceptance
from halftone.metrics import metrics_of
from halftone.models.ood_index import WEAK_FROM_SCRATCH
from halftone.report.results import Results


def confidence(results: Results) -> list[Block]:
    rows, top1 = [], metrics_of(results.task)["top1"].capitalize()
    for record in results.main_runs:
        test, before = record.test, record.test.uncalibrated
        rows.append(
            {
                "Variant": record.variant,
                "Temperature": f"{test.temperature:.2f}",
                "Calibration error before": percent(before.error, 1) if before else None,
                "Calibration error": percent(test.calibration.error, 1),
                "Known": percent(test.coverage.known, 1) if test.coverage else None,
                f"{top1} of those": percent(test.coverage.known_top1, 1) if test.coverage else None,
            }
        )
    blocks: list[Block] = [
        table(rows),
        paragraph(
            "The temperature was fitted on validation. The calibration error is the mean gap between "
            "confidence and accuracy on the test split."
        ),
    ]
    if known := [run for run, row in zip(results.main_runs, rows, strict=True) if row["Known"]]:
        blocks.append(
            paragraph("“Known” is the share of test images that ", Code("predict --unknown"), " lets pass.")
        )
        if any(run.plan["recipe"]["network"]["name"] != "pretrained" for run in known):
            blocks.append(warning(WEAK_FROM_SCRATCH))
    return blocks + _promises(results)


def _promises(results: Results) -> list[Block]:
    rows = [
        {"Variant": record.variant, "Held-out photos": f"{record.promises[0].photos:,}"}
        | {f"{percent(one.precision, 0)} right": _acceptance(one) for one in record.promises}
        for record in results.main_runs
        if record.promises
    ]
    if not rows:
        return []
    explanation = paragraph(
        "Which answers can be accepted unseen? With ",
        Code("--accept 0.98"),
        ", at least 98 % of accepted answers are right, with 90 % confidence. Each cell gives the share of "
        "photos that is accepted, and the least probability that it takes. The promise is tested on the test "
        "split, and for a probe on its cross-validated answers too.",
    )
    return [explanation, table(rows)]


def _acceptance(row: Acceptance) -> str:
    if row.threshold is not None:
        return f"{percent(row.coverage, 0)}, from {row.threshold:.3f}"
    return f"needs about {row.more_labels:,} more labels" if row.more_labels else "needs a better model"
