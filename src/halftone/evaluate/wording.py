"""How scores are written, the same in every table and picture."""

from halftone.core.markup.numbers import amount
from halftone.evaluate.intervals import wilson_interval
from halftone.evaluate.run_record import RunRecord, Scores
from halftone.metrics import METRICS

WEAK_FROM_SCRATCH = (
    "“Unknown” is weak for a small network trained from scratch, which accepts many out-of-distribution "
    "images; the probe recipe does far better."
)


def accuracy_interval(accuracy: float, images: float) -> str:
    low, high = wilson_interval(accuracy, images)
    return f"{100 * low:.1f} to {100 * high:.1f}"


def class_scope(metric: str, scores: Scores) -> str:
    """A note for a mean over classes that lacks some, which would otherwise pass for a mean over all."""
    present, classes = sum(map(bool, scores.per_class.images)), len(scores.per_class.images)
    return (
        f" ({present:,} of {classes:,} classes)" if METRICS[metric].over_classes and present < classes else ""
    )


def speed(images_per_s: float, emulated: bool) -> str:
    return amount(images_per_s) + (" (emulated)" if emulated else "")


def precision_name(record: RunRecord) -> str:
    """TF32 exists only on recent NVIDIA GPUs; anywhere else the run was plain fp32."""
    if record.precision == "tf32" and not record.training.hardware.tf32:
        return "tf32 (ran as fp32)"
    return record.precision
