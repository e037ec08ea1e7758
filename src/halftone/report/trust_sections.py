"""The reports' part about calibration and unknown images."""

from halftone.core.markup.blocks import Block, Code, paragraph, table, warning
from halftone.core.markup.numbers import percent
from halftone.evaluate.wording import WEAK_FROM_SCRATCH
from halftone.metrics import metrics_of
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
            paragraph("“Known” is the share of test images that ", Code("predict --unknown"), " accepts.")
        )
        if any(run.plan["recipe"]["network"]["name"] != "pretrained" for run in known):
            blocks.append(warning(WEAK_FROM_SCRATCH))
    return blocks
