"""How scores are written, the same in every table and picture."""

from halftone.core.markup.numbers import amount
from halftone.evaluate.intervals import wilson_interval
from halftone.evaluate.run_record import RunRecord, Scores
from halftone.metrics import CLASS_MEANS

WEAK_FROM_SCRATCH = (
    "“Unknown” is weak for a small network trained from scratch, which lets many strangers pass; "
    "the probe recipe does far better. The manual's page on shipping has the figures."
)


def accuracy_interval(accuracy: float, images: float) -> str:
    low, high = wilson_interval(accuracy, images)
    return f"{100 * low:.1f} to {100 * high:.1f}"


def class_scope(metric: str, scores: Scores) -> str:
    """To follow a mean over classes that lacks some, and would pass for one over all."""
    images = scores.per_class.images
    present = sum(map(bool, images))
    return (
        f" ({present:,} of {len(images):,} classes)"
        if metric in CLASS_MEANS and present < len(images)
        else ""
    )


def speed(images_per_s: float, emulated: bool) -> str:
    return amount(images_per_s) + (" (emulated)" if emulated else "")


def precision_name(record: RunRecord) -> str:
    """TF32 exists only on recent NVIDIA cards; anywhere else the run was plain fp32."""
    if record.precision == "tf32" and not record.training.hardware.tf32:
        return "tf32 (ran as fp32)"
    return record.precision
