"""The numbers that DVC itself shows: the summary for `dvc metrics diff`, curves for `dvc plots diff`."""

import csv
import io

from halftone.formats.run_record import RunRecord
from halftone.report.results import Results
from halftone.tasks.metrics import ACCURACIES

# No timings: they differ on every run, and would make every curve file a change in Git.
CURVE_COLUMNS = (
    *("epoch", "train_loss", "train_top1", "val_loss", "val_top1", "lr", "loss_scale", "skipped_steps"),
    *(f"{split}_{name}" for name in ACCURACIES if name != "top1" for split in ("train", "val")),
    *("step", "image_size"),
)


def summary(results: Results) -> dict[str, dict[str, float]]:
    return {
        name: {
            "top1": round(runs.top1, 4),
            "loss": round(runs.loss, 4),
            # Timings are not repeatable beyond three digits.
            "images_per_s": float(f"{runs.images_per_s:.3g}"),
            "peak_memory_mb": round(runs.peak_memory_mb),
        }
        for name, runs in results.variants.items()
    }


def curve_csv(record: RunRecord) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(CURVE_COLUMNS)
    for row in record.training.history:
        values = (getattr(row, column, None) for column in CURVE_COLUMNS)
        writer.writerow(f"{value:.6g}" if isinstance(value, float) else value for value in values)
    return text.getvalue()
