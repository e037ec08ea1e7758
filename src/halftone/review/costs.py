"""A review's part about speed and memory."""

from halftone.core.markup.blocks import Block, Heading, paragraph, table
from halftone.core.markup.numbers import amount
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.seeds import same_machine
from halftone.review.comparison import Comparison, VariantReview
from halftone.review.parameters import disagreements

# The share of the machine's cores that other programs may use while timings still count.
MOST_OTHER_LOAD = 0.1


def costs(comparison: Comparison) -> list[Block]:
    rerun = {name: each for name, each in comparison.variants.items() if each.before != each.after}
    moved = [name for name, each in rerun.items() if not same_machine(each.records)]
    blocks: list[Block] = []
    if rows := [_row(name, variant) for name, variant in rerun.items() if name not in moved]:
        blocks.append(table(rows, ("Remark",)))
    if moved:
        blocks.append(paragraph(f"Not compared, because the hardware differs: {', '.join(moved)}."))
    return [Heading("Speed and memory", 3), *blocks] if blocks else []


def _row(name: str, variant: VariantReview) -> dict[str, str | None]:
    doubt = _doubt(variant)

    def shift(before: float, after: float) -> str:
        ratio = f" ({100 * (after / before - 1):+.0f} %)" if before and not doubt else ""
        return f"{amount(before)} → {amount(after)}{ratio}"

    return {
        "Variant": name,
        "img/s": shift(variant.before.images_per_s, variant.after.images_per_s),
        "Peak MB": shift(variant.before.peak_memory_mb, variant.after.peak_memory_mb),
        "Remark": doubt or ("emulated" if variant.after.emulated else None),
    }


def _doubt(variant: VariantReview) -> str | None:
    """Why the difference may say nothing about the change."""
    records = variant.records
    # Emulation's cost differs by format, so it is fair only between runs of the same format.
    if len({record.precision if record.training.hardware.emulated else None for record in records}) > 1:
        return "emulated: says nothing of real half precision"
    if any((record.training.other_load or 0) > MOST_OTHER_LOAD for record in records):
        return "the machine was busy with other work"
    if not any(disagreements(_work(variant.before.main), _work(variant.after.main))):
        return "no setting that costs time changed: probably noise"
    return None


def _work(record: RunRecord) -> dict[str, object]:
    """The run's settings, without those that cost no time or memory."""
    recipe = record.plan.get("recipe", {})
    free = dict.fromkeys(("schedule", "epochs", "metric")) | {
        "optimizer": recipe.get("optimizer", {}).get("name")
    }
    return record.plan | {
        "seed": None,
        "reduced": None,
        "teacher": None,
        # What `auto` became.
        "precision": record.precision,
        "recipe": recipe | free,
        "hardware": record.training.hardware.model_dump(),
    }
