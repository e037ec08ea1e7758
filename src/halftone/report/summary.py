"""The numbers that DVC itself shows: the summary for `dvc metrics diff`, curves for `dvc plots diff`."""

import csv
import io

from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.seeds import SeedRuns
from halftone.metrics import metrics_of
from halftone.report.results import Results

# No timings: they differ on every run, and would make every curve file a change in Git.
CURVE_COLUMNS = (
    *("epoch", "train_loss", "train_top1", "val_loss", "val_top1", "lr", "loss_scale", "skipped_steps"),
    *("train_top5", "val_top5", "step", "image_size"),
)


def summary(results: Results) -> dict[str, dict[str, float]]:
    return {name: _figures(results, runs) for name, runs in results.variants.items()}


def _figures(results: Results, runs: SeedRuns) -> dict[str, float]:
    others = ("map", "macro_f1") if results.task == "multi_label" else ("balanced_top1",)
    shares = {name: runs.accuracy(name) for name in others}
    shares |= {f"val_{name}": runs.on_validation(name) for name in ("top1", "map")}
    shares["top1_without_leaks"] = results.without_leaks(runs)
    if results.task == "multi_label":
        shares["map_without_leaks"] = results.without_leaks(runs, "map")
    return {
        "top1": round(runs.top1, 4),
        "loss": round(runs.loss, 4),
        # Timings are not repeatable beyond three digits.
        "images_per_s": float(f"{runs.images_per_s:.3g}"),
        "peak_memory_mb": round(runs.peak_memory_mb),
        **{name: round(share, 4) for name, share in shares.items() if share is not None},
    }


def curve_csv(record: RunRecord) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = dict.fromkeys([*CURVE_COLUMNS, *(f"val_{name}" for name in metrics_of(record.task))])
    writer.writerow(columns)
    for row in record.training.history:
        values = (getattr(row, column, None) for column in columns)
        writer.writerow(f"{value:.6g}" if isinstance(value, float) else value for value in values)
    return text.getvalue()
