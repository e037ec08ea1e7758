"""A comparison as a document for people, and as JSON for scripts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from halftone.core.markup.blocks import BLANK, Block, Code, Heading, Paragraph, paragraph, table, warning
from halftone.core.markup.numbers import counted, first_few, percent
from halftone.data.data_report import DataReport
from halftone.evaluate.seeds import SeedRuns
from halftone.metrics import metrics_of
from halftone.review.comparison import Comparison, VariantReview
from halftone.review.costs import costs
from halftone.review.pairing import DataChange
from halftone.review.parameters import ParameterChange, changed_parameters
from halftone.review.results import RevisionResults
from halftone.review.verdict import Change

# A new recipe alone brings dozens of keys, and a pull request's comment has a size limit.
PARAMETERS_LISTED = 40
# Beyond this, nobody would train them.
MOST_SEEDS_ADVISED = 20


def as_json(comparison: Comparison) -> dict[str, dict[str, Any]]:
    return {
        name: {
            **asdict(comparison.changes[name]),
            "covers_seed_noise": comparison.changes[name].covers_seed_noise,
            "metric": variant.metric,
            "scored_on": "cross_validation" if variant.pairing.cross_validated else "test",
            "paired": len(variant.pairing.after),
            "scores": variant.scores(variant.metric),
            "top1": variant.scores("top1"),
            "fails_gate": name in comparison.failing,
            "stale": name in comparison.before.stale or name in comparison.after.stale,
            "classes": variant.moved_classes.to_dict("records"),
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


def first_results(baseline: str, old_data: DataReport | None, after: RevisionResults) -> list[Block]:
    rows = [
        {
            "Variant": name,
            f"Test {records[0].headline_label}": percent(SeedRuns(records).headline),
            "Cross-validated": str(records[0].cv.score) if records[0].cv else None,
        }
        for name, records in after.records.items()
    ]
    text = f"{baseline} has no results, so there is nothing to compare. Those of {after.name} are the first."
    heading = Heading(f"Review: {baseline} → {after.name}")
    blocks: list[Block] = [heading, *_staleness(after), paragraph(text), table(rows)]
    if after.data:
        labels = sum(after.data.images.values()) - (sum(old_data.images.values()) if old_data else 0)
        classes = [name for name in after.data.classes if name not in (old_data.classes if old_data else ())]
        parts = [f"+{counted(labels, 'labelled photo')}"] if labels > 0 else []
        if parts := parts + ([_classes_in_words("new", classes)] if classes else []):
            blocks += [Heading("Changed data", 3), paragraph(f"{', '.join(parts)}.")]
    return blocks


def warnings(comparison: Comparison) -> list[Paragraph]:
    found: list[Paragraph] = []
    for revision, other in ((comparison.before, comparison.after), (comparison.after, comparison.before)):
        found += _staleness(revision)
        if alone := [variant for variant in revision.records if variant not in other.records]:
            found.append(warning(f"Only in {revision.name}, so not compared: {', '.join(alone)}."))
    return list(dict.fromkeys(found))


def _staleness(revision: RevisionResults) -> Iterator[Paragraph]:
    variants_by_reason = defaultdict(list)
    for variant, reasons in revision.stale.items():
        variants_by_reason["; ".join(reasons)].append(variant)
    for reason, variants in variants_by_reason.items():
        text = f"Stale metrics in {revision.name} for {', '.join(variants)}: {reason}. "
        yield warning(text, Code("dvc repro"), " brings them up to date.")


def _points(fraction: float) -> str:
    return f"{100 * fraction:+.2f}" if round(fraction, 9) else "0.00"


def _label(variant: VariantReview, metric: str) -> str:
    return metrics_of(variant.after.main.task).get(metric, metric)


def _remark(change: Change) -> str | None:
    if change.identical:
        return "the same model"
    if any(change.collapsed):
        before, after = (f"{change.collapsed[at]} of {counted(change.seeds[at], 'run')}" for at in (0, 1))
        return f"{after} collapsed, and {before} before" if change.collapsed[0] else f"{after} collapsed"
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
    several_seeds = any(change.covers_seed_noise for change in comparison.changes.values())
    labels = list(dict.fromkeys(_label(variant, variant.metric) for variant in variants.values()))
    rows = []
    for name, variant in variants.items():
        change, scores = comparison.changes[name], variant.scores(variant.metric)
        before, after = (f"{score:.4f}" if variant.metric == "loss" else percent(score) for score in scores)
        rows.append(
            {
                "Variant": name,
                "Metric": _label(variant, variant.metric) if len(labels) > 1 else None,
                "Before": before,
                "After": after,
                "Change": _points(change.delta),
                "95 % interval": f"{_points(change.low)} to {_points(change.high)}",
                "Seeds": "{} → {}".format(*change.seeds) if several_seeds else None,
                "Verdict": change.verdict,
                "Remark": _remark(change),
            }
        )
    return [table(rows, ("Metric", "Verdict", "Remark")), paragraph(" ".join(_scope(comparison, labels)))]


def _scope(comparison: Comparison, labels: list[str]) -> Iterator[str]:
    variants = list(comparison.variants.values())
    changed = [change for change in comparison.changes.values() if not change.identical]
    names_by_scope = defaultdict(list)
    for name, variant in comparison.variants.items():
        pairing = variant.pairing
        images = counted(len(pairing.after), "shared image")
        if pairing.groups is not None:
            images += f" in {counted(len(set(pairing.groups.tolist())), 'group')}"
        kind = "Cross-validated" if pairing.cross_validated else "Test"
        names_by_scope[f"{kind} {', '.join(labels)} on {images}"].append(name)
    for scope, names in names_by_scope.items():
        yield f"{scope} for {', '.join(names)}." if len(names_by_scope) > 1 else f"{scope}."
    units = "points, which for the loss are hundredths" if "loss" in labels else "points"
    yield f"Changes are in {units}, and the margin is {100 * comparison.margin:g}."
    if unmet := [variant for variant in variants if variant.metric != variant.wanted]:
        wanted = _label(unmet[0], unmet[0].wanted)
        why = f"{comparison.before.name} did not record it by image"
        why = "classes were merged" if unmet[0].merges_classes else why
        yield f"The verdict would follow {wanted}, but {why}."
    if len(changed) > 1:
        yield f"The intervals are widened to hold for the {len(changed)} changed variants together."
    if any(change.assumed_noise is not None for change in changed):
        yield "With one seed each, seed noise is not measured: the interval allows for as much as is usual"
        yield "when two models trade this many answers. Noise is a standard deviation in points."
    if measured := [change for change in changed if change.covers_seed_noise]:
        yield "With several seeds, figures are means and the interval covers seed noise."
        if any(min(change.seeds) < 3 for change in measured):
            yield "With fewer than three each it is wide, and assumes that both revisions vary about alike."


def _advice(comparison: Comparison) -> list[Block]:
    """More seeds if that would settle any variant, and otherwise more test images."""
    undecided = {
        name: change for name, change in comparison.changes.items() if change.verdict == "inconclusive"
    }
    needs = {name: change.seeds_needed for name, change in undecided.items() if change.seeds_needed}
    if within_reach := {name: seeds for name, seeds in needs.items() if seeds <= MOST_SEEDS_ADVISED}:
        count, main_seed = max(3, *within_reach.values()), comparison.after.params.get("seed")
        seeds = [str(seed) for seed in range(1, count + 1) if seed != main_seed][: count - 1]
        command = Code(f"dvc exp run -S 'extra_seeds=[{','.join(seeds)}]'")
        text = f"To settle {', '.join(within_reach)}, train about {count} seeds: run "
        return [paragraph(text, command, " on both revisions.")]
    on_all = all(comparison.variants[name].pairing.cross_validated for name in undecided)
    remedy = "label more photos at random, in both revisions" if on_all else "add test images"
    return [paragraph(f"To settle {', '.join(undecided)}, {remedy}.")] if undecided else []


def _classes_in_words(adjective: str, names: list[str]) -> str:
    return f"{adjective} {'classes' if len(names) > 1 else 'class'} {first_few(names)}"


def _in_words(change: DataChange) -> str:
    renamed = [f"{old} renamed to {new}" for old, new in change.renamed_classes.items()]
    merged = [f"{old} merged into {new}" for old, new in change.merged_classes.items()]
    parts = (
        (change.labelled, f"{counted(change.labelled, 'photo')} labelled"),
        (change.added, f"+{counted(change.added, 'photo')}"),
        (change.removed, f"−{change.removed:,}" if change.added else f"−{counted(change.removed, 'photo')}"),
        (change.added_unlabelled, f"+{counted(change.added_unlabelled, 'unlabelled photo')}"),
        (change.relabelled, f"{change.relabelled:,} relabelled"),
        (change.unlabelled, f"{counted(change.unlabelled, 'label')} taken away"),
        (change.moved, f"{change.moved:,} moved to another split"),
        (renamed or merged, first_few(renamed + merged)),
        (change.new_classes, _classes_in_words("new", change.new_classes)),
        (change.removed_classes, _classes_in_words("dropped", change.removed_classes)),
    )
    return ", ".join(text for happened, text in parts if happened) or "the same labelled photos and labels"


def _data(comparison: Comparison) -> list[Block]:
    variants = comparison.variants
    if (change := comparison.data_change) is None:
        return []
    sentences = [f"{_in_words(change)}."]
    for variant in variants.values():
        pairing = variant.pairing
        image = "cross-validated image" if pairing.cross_validated else "test image"
        if pairing.relabelled:
            sentences.append(f"The verdict leaves out {counted(pairing.relabelled, f'relabelled {image}')}.")
        if pairing.trained_on:
            images = counted(pairing.trained_on, image)
            sentences.append(f"The verdict leaves out {images} that one revision trained on.")
        if variant.merges_classes:
            sentences.append("Both revisions are scored on the merged classes.")
        if change.new_classes and not variant.after.main.task.multi_label:
            sentences.append("An old image that is taken for a new class counts as wrong.")
    blocks: list[Block] = [Heading("Changed data", 3), paragraph(" ".join(dict.fromkeys(sentences)))]
    rows = [
        {
            "Variant": name,
            "Newly scored images": f"{len(variant.pairing.new):,}",
            f"{_label(variant, 'top1').capitalize()} on them, outside the verdict": percent(
                variant.top1_of_new
            ),
        }
        for name, variant in variants.items()
        if len(variant.pairing.new)
    ]
    return [*blocks, table(rows)] if rows else blocks


def _parameters(comparison: Comparison) -> list[Block]:
    changes = changed_parameters(comparison.before.params, comparison.after.params)
    # A backbone that only one revision has already shows as a changed parameter.
    old, new = comparison.before.pins, comparison.after.pins
    moved = [name for name in old if new.get(name, old[name]) != old[name]]
    changes += [ParameterChange(f"commit of {name}", old[name], new[name]) for name in moved]
    if not changes:
        return [] if comparison.data_change else [paragraph("No parameter changed.")]
    # Altered values say more than added or removed keys do.
    changes.sort(key=lambda change: None in change)
    rows = [
        {"Parameter": key, "Before": before or BLANK, "After": after or BLANK}
        for key, before, after in changes[:PARAMETERS_LISTED]
    ]
    blocks: list[Block] = [Heading("Changed parameters", 3), table(rows, ("Before", "After"))]
    if unlisted := len(changes) - len(rows):
        blocks.append(paragraph(f"And {unlisted} more: see ", Code("dvc params diff"), "."))
    return blocks


def _classes(comparison: Comparison) -> list[Block]:
    column = "Change in recall, in points; not tested against noise"
    rows = [
        {
            "Variant": name,
            column: ", ".join(f"{row.name} {100 * row.delta:+.1f}" for row in moved.itertuples()),
        }
        for name, variant in comparison.variants.items()
        if len(moved := variant.moved_classes)
    ]
    return [Heading("Classes that moved most", 3), table(rows, (column,))] if rows else []
