"""A comparison as a document for people, and as JSON for scripts."""

from collections import defaultdict
from typing import Any

from halftone.documents.blocks import BLANK, Block, Code, Heading, Paragraph, paragraph, table, warning
from halftone.documents.wording import amount, percent
from halftone.review.comparison import Comparison, VariantReview
from halftone.review.parameters import changed_parameters
from halftone.review.verdict import Change
from halftone.tasks.metrics import metrics_of

# A new recipe alone brings dozens of keys, and a pull request's comment has a size limit.
PARAMETERS_LISTED = 40


def as_json(comparison: Comparison) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "delta": variant.change.delta,
            "low": variant.change.low,
            "high": variant.change.high,
            "verdict": variant.change.verdict,
            "p_value": variant.change.p_value,
            "confidence": variant.change.confidence,
            "top1": [variant.before.top1, variant.after.top1],
            "seeds": list(variant.change.seeds),
            "covers_seed_noise": variant.change.covers_seed_noise,
            "seeds_needed": variant.change.seeds_needed,
            "fails_gate": name in comparison.failing,
            "stale": name in comparison.before.stale or name in comparison.after.stale,
            "classes": [move._asdict() for move in variant.classes],
        }
        for name, variant in comparison.variants.items()
    }


def as_document(comparison: Comparison) -> list[Block]:
    return [
        Heading(f"Review: {comparison.before.name} → {comparison.after.name}"),
        *warnings(comparison),
        *_verdicts(comparison),
        *_parameters(comparison),
        *_classes(comparison),
        *_costs(comparison),
    ]


def warnings(comparison: Comparison) -> list[Paragraph]:
    found = []
    for side, other in ((comparison.before, comparison.after), (comparison.after, comparison.before)):
        variants_by_reason = defaultdict(list)
        for variant, reasons in side.stale.items():
            variants_by_reason["; ".join(reasons)].append(variant)
        for reason, variants in variants_by_reason.items():
            text = f"Stale metrics in {side.name} for {', '.join(variants)}: {reason}. "
            found.append(warning(text, Code("dvc repro"), " brings them up to date."))
        if alone := [variant for variant in side.records if variant not in other.records]:
            found.append(warning(f"Only in {side.name}, so not compared: {', '.join(alone)}."))
    return list(dict.fromkeys(found))


def _points(fraction: float) -> str:
    return f"{100 * fraction:+.2f}" if round(fraction, 9) else "0.00"


def _remark(change: Change, margin: float) -> str | None:
    if change.identical:
        return "identical outcomes"
    if change.verdict == "inconclusive":
        if change.seeds_needed is None:
            return "needs more test images, not seeds"
        bound = "about" if change.covers_seed_noise else "at least"
        return f"needs {bound} {change.seeds_needed} seeds a side"
    if change.verdict == "worse":
        return "fails the gate" if change.fails_gate(margin) else "not clear of the margin: passes the gate"
    return None


def _verdicts(comparison: Comparison) -> list[Block]:
    changes = [variant.change for variant in comparison.variants.values()]
    several_seeds = any(change.covers_seed_noise for change in changes)
    rows = [
        {
            "Variant": name,
            "Before": percent(variant.before.top1),
            "After": percent(variant.after.top1),
            "Change": _points(variant.change.delta),
            "95 % interval": f"{_points(variant.change.low)} to {_points(variant.change.high)}",
            "Seeds": "{} → {}".format(*variant.change.seeds) if several_seeds else None,
            "Verdict": variant.change.verdict,
            "Remark": _remark(variant.change, comparison.margin),
        }
        for name, variant in comparison.variants.items()
    ]
    changed = [change for change in changes if not change.identical]
    metric = metrics_of(next(iter(comparison.variants.values())).after.main.task)["top1"]
    scope = f"Test {metric}; changes are in points, and the margin is {100 * comparison.margin:g}."
    if len(changed) > 1:
        scope += f" The intervals are widened to hold for the {len(changed)} changed variants together."
    blocks: list[Block] = [table(rows, ("Verdict", "Remark")), paragraph(scope)]
    more_seeds = Code("dvc exp run -S 'extra_seeds=[1,2]'")
    if any(not change.covers_seed_noise for change in changed):
        text = (
            "With one seed a side, a verdict compares two trained models, not two recipes: another seed may "
        )
        blocks.append(
            paragraph(text + "reverse it. To cover seed noise, run ", more_seeds, " on both sides.")
        )
    if any(change.covers_seed_noise for change in changed):
        text = "With several seeds, figures are means and the interval covers seed noise."
        if any(change.covers_seed_noise and min(change.seeds) < 3 for change in changed):
            text += (
                " With fewer than three on a side it is wide, and assumes that both sides vary about alike."
            )
        blocks.append(paragraph(text))
    return blocks


def _parameters(comparison: Comparison) -> list[Block]:
    changes = changed_parameters(comparison.before.params, comparison.after.params)
    if not changes:
        return [paragraph("No parameter changed.")]
    # Altered values say more than added or removed keys do.
    changes.sort(key=lambda change: None in change)
    rows: list[dict[str, str | None]] = [
        {"Parameter": key, "Before": before or BLANK, "After": after or BLANK}
        for key, before, after in changes[:PARAMETERS_LISTED]
    ]
    blocks: list[Block] = [Heading("Changed parameters", 3), table(rows, ("Before", "After"))]
    if unlisted := len(changes) - len(rows):
        blocks.append(paragraph(f"And {unlisted} more: see ", Code("dvc params diff"), "."))
    return blocks


def _classes(comparison: Comparison) -> list[Block]:
    column = "Change in recall, in points; not tested against noise"
    rows: list[dict[str, str | None]] = [
        {
            "Variant": name,
            column: ", ".join(f"{move.name} {100 * move.delta:+.1f}" for move in variant.classes),
        }
        for name, variant in comparison.variants.items()
        if variant.classes
    ]
    return [Heading("Classes that moved most", 3), table(rows, (column,))] if rows else []


def _costs(comparison: Comparison) -> list[Block]:
    rerun = {name: each for name, each in comparison.variants.items() if each.before != each.after}
    blocks: list[Block] = []
    if rows := [_cost_row(name, variant) for name, variant in rerun.items() if variant.same_hardware]:
        blocks.append(table(rows, ("Remark",)))
    if moved := [name for name, variant in rerun.items() if not variant.same_hardware]:
        blocks.append(paragraph(f"Not compared, because the hardware differs: {', '.join(moved)}."))
    return [Heading("Speed and memory", 3), *blocks] if blocks else []


def _cost_row(name: str, variant: VariantReview) -> dict[str, str | None]:
    def shift(before: float, after: float) -> str:
        ratio = f" ({100 * (after / before - 1):+.0f} %)" if variant.timings_comparable and before else ""
        return f"{amount(before)} → {amount(after)}{ratio}"

    remark = None
    if variant.before.emulated or variant.after.emulated:
        remark = "emulated" if variant.timings_comparable else "emulated: says nothing of real half precision"
    return {
        "Variant": name,
        "img/s": shift(variant.before.images_per_s, variant.after.images_per_s),
        "Peak MB": shift(variant.before.peak_memory_mb, variant.after.peak_memory_mb),
        "Remark": remark,
    }
