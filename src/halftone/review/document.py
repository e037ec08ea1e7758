"""A comparison as a document for people, and as JSON for scripts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from halftone.core.markup.blocks import BLANK, Block, Code, Heading, Paragraph, paragraph, table, warning
from halftone.core.markup.numbers import counted, percent
from halftone.evaluate.seeds import SeedRuns
from halftone.metrics import HEADLINE_METRICS, metrics_of
from halftone.review.comparison import Comparison, VariantReview
from halftone.review.costs import costs
from halftone.review.pairing import DataChange, Pairing
from halftone.review.parameters import changed_parameters
from halftone.review.side import Side

# A new recipe alone brings dozens of keys, and a pull request's comment has a size limit.
PARAMETERS_LISTED = 40
CLASSES_NAMED = 8
# Beyond this, nobody would train them.
MOST_SEEDS_ADVISED = 20


def as_json(comparison: Comparison) -> dict[str, dict[str, Any]]:
    return {
        name: {
            **{key: getattr(variant.change, key) for key in ("delta", "low", "high", "verdict", "p_value")},
            "metric": variant.metric,
            "paired": len(variant.pairing.after),
            "confidence": variant.change.confidence,
            "scores": variant.scores(variant.metric),
            "top1": variant.scores("top1"),
            "seeds": list(variant.change.seeds),
            "collapsed": list(variant.change.collapsed),
            "covers_seed_noise": variant.change.covers_seed_noise,
            "assumed_noise": variant.change.assumed_noise,
            "explaining_noise": variant.change.explaining_noise,
            "seeds_needed": variant.change.seeds_needed,
            "fails_gate": name in comparison.failing,
            "stale": name in comparison.before.stale or name in comparison.after.stale,
            "classes": [move._asdict() for move in variant.classes],
            "left_out": {"relabelled": variant.pairing.relabelled, "trained_on": variant.pairing.trained_on},
            "new": {"images": len(variant.pairing.new), "top1": variant.top1_of_new},
            "data": variant.pairing.change and asdict(variant.pairing.change),
        }
        for name, variant in comparison.variants.items()
    }


def as_document(comparison: Comparison) -> list[Block]:
    return [
        Heading(f"Review: {comparison.before.name} → {comparison.after.name}"),
        *warnings(comparison),
        *verdicts(comparison),
        *_advice(comparison),
        *_data(comparison),
        *_parameters(comparison),
        *_classes(comparison),
        *costs(comparison),
    ]


def first_results(baseline: str, side: Side) -> list[Block]:
    rows: list[dict[str, str | None]] = []
    for name, records in side.records.items():
        label = metrics_of(records[0].task)[HEADLINE_METRICS[records[0].task]]
        rows.append({"Variant": name, f"Test {label}": percent(SeedRuns(records).headline)})
    text = f"{baseline} has no results, so there is nothing to compare. Those of {side.name} are the first."
    return [Heading(f"Review: {baseline} → {side.name}"), *_staleness(side), paragraph(text), table(rows)]


def warnings(comparison: Comparison) -> list[Paragraph]:
    found: list[Paragraph] = []
    for side, other in ((comparison.before, comparison.after), (comparison.after, comparison.before)):
        found += _staleness(side)
        if alone := [variant for variant in side.records if variant not in other.records]:
            found.append(warning(f"Only in {side.name}, so not compared: {', '.join(alone)}."))
    return list(dict.fromkeys(found))


def _staleness(side: Side) -> Iterator[Paragraph]:
    variants_by_reason = defaultdict(list)
    for variant, reasons in side.stale.items():
        variants_by_reason["; ".join(reasons)].append(variant)
    for reason, variants in variants_by_reason.items():
        text = f"Stale metrics in {side.name} for {', '.join(variants)}: {reason}. "
        yield warning(text, Code("dvc repro"), " brings them up to date.")


def _points(fraction: float) -> str:
    return f"{100 * fraction:+.2f}" if round(fraction, 9) else "0.00"


def _label(variant: VariantReview, metric: str) -> str:
    return metrics_of(variant.after.main.task).get(metric, metric)


def _remark(variant: VariantReview) -> str | None:
    change = variant.change
    if change.identical:
        return "the same model"
    if any(change.collapsed):
        before, after = (
            f"{own} of {counted(runs, 'run')}"
            for own, runs in zip(change.collapsed, change.seeds, strict=True)
        )
        return f"{after} collapsed" + f", and {before} before" * bool(change.collapsed[0])
    if change.verdict == "equivalent" or change.explaining_noise is None:
        return None
    if not change.explaining_noise:
        return "the choice of test images could explain it"
    noise = f"{100 * change.explaining_noise:.1f}" if change.explaining_noise >= 0.001 else "0.1"
    if change.verdict == "inconclusive":
        return f"seed noise of {noise} would explain it"
    return f"it would take seed noise of {noise} to explain it"


def verdicts(comparison: Comparison) -> list[Block]:
    variants = comparison.variants
    several_seeds = any(variant.change.covers_seed_noise for variant in variants.values())
    labels = list(dict.fromkeys(_label(variant, variant.metric) for variant in variants.values()))
    rows = []
    for name, variant in variants.items():
        before, after = (
            f"{score:.4f}" if variant.metric == "loss" else percent(score)
            for score in variant.scores(variant.metric)
        )
        rows.append(
            {
                "Variant": name,
                "Metric": _label(variant, variant.metric) if len(labels) > 1 else None,
                "Before": before,
                "After": after,
                "Change": _points(variant.change.delta),
                "95 % interval": f"{_points(variant.change.low)} to {_points(variant.change.high)}",
                "Seeds": "{} → {}".format(*variant.change.seeds) if several_seeds else None,
                "Verdict": variant.change.verdict,
                "Remark": _remark(variant),
            }
        )
    return [table(rows, ("Metric", "Verdict", "Remark")), paragraph(" ".join(_scope(comparison, labels)))]


def _scope(comparison: Comparison, labels: list[str]) -> Iterator[str]:
    variants, pairing = list(comparison.variants.values()), _pairing(comparison)
    changed = [variant.change for variant in variants if not variant.change.identical]
    images = counted(len(pairing.after), "shared image")
    if pairing.groups is not None:
        images += f" in {counted(len(set(pairing.groups.tolist())), 'group')}"
    units = "points, which for the loss are hundredths" if "loss" in labels else "points"
    yield f"Test {', '.join(labels)} on {images}."
    yield f"Changes are in {units}, and the margin is {100 * comparison.margin:g}."
    if unmet := [own for own in variants if own.metric != comparison.after.metric_of(own.after.main)]:
        wanted = _label(unmet[0], comparison.after.metric_of(unmet[0].after.main))
        yield f"The verdict would follow {wanted}, but {comparison.before.name} did not record it by image."
    if len(changed) > 1:
        yield f"The intervals are widened to hold for the {len(changed)} changed variants together."
    if any(change.assumed_noise is not None for change in changed):
        yield "With one seed a side, seed noise is not measured: the interval allows for as much as is usual"
        yield "when two models trade this many answers. Noise is a standard deviation in points."
    if measured := [change for change in changed if change.covers_seed_noise]:
        yield "With several seeds, figures are means and the interval covers seed noise."
        if any(min(change.seeds) < 3 for change in measured):
            yield "With fewer than three on a side it is wide, and assumes that both sides vary about alike."


def _advice(comparison: Comparison) -> list[Block]:
    """One piece: the cheaper remedy if it settles any variant, else the other."""
    undecided = {
        name: own.change for name, own in comparison.variants.items() if own.change.verdict == "inconclusive"
    }
    needs = {name: own.seeds_needed for name, own in undecided.items() if own.seeds_needed}
    if within_reach := {name: seeds for name, seeds in needs.items() if seeds <= MOST_SEEDS_ADVISED}:
        count, own = max(3, *within_reach.values()), comparison.after.params.get("seed")
        seeds = [str(seed) for seed in range(1, count + 1) if seed != own][: count - 1]
        command = Code(f"dvc exp run -S 'extra_seeds=[{','.join(seeds)}]'")
        text = f"To settle {', '.join(within_reach)}, train about {count} seeds a side: run "
        return [paragraph(text, command, " on both.")]
    return [paragraph(f"To settle {', '.join(undecided)}, add test images.")] if undecided else []


def _pairing(comparison: Comparison) -> Pairing:
    return next(iter(comparison.variants.values())).pairing


def _in_words(change: DataChange) -> str:
    def classes(verb: str, names: list[str]) -> str:
        more = f" and {len(names) - CLASSES_NAMED:,} more" * (len(names) > CLASSES_NAMED)
        return f"{verb} class{'es' * (len(names) > 1)} {', '.join(names[:CLASSES_NAMED])}{more}"

    parts = (
        (change.added, f"+{counted(change.added, 'photo')}"),
        (change.removed, f"−{change.removed:,}" if change.added else f"−{counted(change.removed, 'photo')}"),
        (change.relabelled, f"{change.relabelled:,} relabelled"),
        (change.moved, f"{change.moved:,} moved to another split"),
        (change.new_classes, classes("new", change.new_classes)),
        (change.removed_classes, classes("dropped", change.removed_classes)),
    )
    return (
        ", ".join(text for happened, text in parts if happened)
        or "the same photos and labels in another order"
    )


def _data(comparison: Comparison) -> list[Block]:
    pairing, sentences = _pairing(comparison), []
    if pairing.change is None:
        return []
    if pairing.relabelled:
        sentences.append(f"The verdict leaves out {counted(pairing.relabelled, 'relabelled test image')}.")
    if pairing.trained_on:
        sentences.append(
            f"The verdict leaves out {counted(pairing.trained_on, 'test image')} that one side trained on."
        )
    if (
        pairing.change.new_classes
        and next(iter(comparison.variants.values())).after.main.task == "single_label"
    ):
        sentences.append("An old image that is taken for a new class counts as wrong.")
    blocks: list[Block] = [
        Heading("Changed data", 3),
        paragraph(" ".join([f"{_in_words(pairing.change)}.", *sentences])),
    ]
    rows = [
        {
            "Variant": name,
            "New test images": f"{len(variant.pairing.new):,}",
            f"{_label(variant, 'top1').capitalize()} on them, outside the verdict": percent(
                variant.top1_of_new
            ),
        }
        for name, variant in comparison.variants.items()
        if len(variant.pairing.new)
    ]
    return [*blocks, table(rows)] if rows else blocks


def _parameters(comparison: Comparison) -> list[Block]:
    changes = changed_parameters(comparison.before.params, comparison.after.params)
    # A pin that only one side has comes with a change of name, or with an upgrade.
    pins = changed_parameters(
        *(
            {"commit of " + name: own for name, own in side.pins.items()}
            for side in (comparison.before, comparison.after)
        )
    )
    changes += [change for change in pins if None not in change]
    if not changes:
        return [] if _pairing(comparison).change else [paragraph("No parameter changed.")]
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
