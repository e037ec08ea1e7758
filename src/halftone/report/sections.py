"""The order of the reports, and their first part: the result."""

from statistics import stdev

from halftone.core.markup.blocks import Block, Code, paragraph, table, warning
from halftone.core.markup.numbers import amount, counted, first_few, percent, speed
from halftone.evaluate.seeds import SeedRuns
from halftone.metrics import headline, metrics_of
from halftone.report import choice, class_sections, data_sections, run_sections, trust_sections
from halftone.report.more_labels import more_labels
from halftone.report.results import Results
from halftone.report.run_sections import EMULATION_NOTE

SAMPLE = "data/sources/sample.yaml"
FEW_GROUPS = 20


def outline(results: Results) -> dict[str, list[Block]]:
    """The sections by title, without those that have nothing to show."""
    probe = results.cross_validated
    return {
        "Result": leaderboard(results),
        **({"Choice": choice.choice_section(results)} if choice.students(results) else {}),
        **({"Precision": run_sections.precision_comparison(results)} if results.precision_runs else {}),
        **({"More labels": more_labels(results, *probe)} if probe else {}),
        "Audit": data_sections.audit(results),
        "Classes": class_sections.classes(results),
        "Mistakes": class_sections.mistakes_overview(results),
        "Confidence": trust_sections.confidence(results),
        "Training": run_sections.training(results),
        **({"Numerics": run_sections.numerics_advice(results)} if results.numerics else {}),
        **({"Profile": run_sections.step_times(results)} if results.profile else {}),
        "Data": data_sections.data(results),
        "Hardware": run_sections.hardware(results),
    }


def opening(results: Results) -> list[Block]:
    blocks: list[Block] = [paragraph(_score(results)), *map(warning, _doubts(results))]
    blocks += [warning(f"{run.variant}: {' '.join(run.hints)}") for run in results.main_runs if run.hints]
    reduced = sum(bool(record.reduced) for record in results.main_runs)
    if reduced:
        subject = "These runs are" if reduced == len(results.variants) else "Some of these runs are"
        subject = "This run is" if len(results.variants) == 1 else subject
        command = Code(
            "dvc exp run -S preset=full -S epochs=null -S batch_size=null -S width=null -S limit=null"
        )
        on_sample = results.data.params.get("dataset") == SAMPLE
        ending = [", or ", Code("make full"), " for CIFAR-10."] if on_sample else ["."]
        text = f"{subject} reduced from the recipe, and may score well below it. To run in full: "
        blocks.append(warning(text, command, *ending))
    return blocks


def _score(results: Results) -> str:
    best, name = results.ranked[0], headline(results.task)
    test, lead = best.main.test, f"Test {metrics_of(results.task)[name]}"
    if len(results.variants) > 1:
        why = "the first variant" if best.on_validation(name) is None else "the best on validation"
        lead += f" of {best.main.variant}, {why}"
    classes = counted(sum(map(bool, test.per_class.images)), "class", "classes")
    text = f"{lead}: {percent(best.headline)} on {counted(test.images, 'image')} of {classes}."
    if (leaked := len(results.leaked_rows)) and (clean := percent(results.without_leaks(best, name))):
        text += f" Without the {leaked:,} that have a copy in another split: {clean}."
    if cv := best.main.cv:
        text += f" Cross-validated on {counted(len(cv.outcomes.correct), 'image')}: {cv.score}."
    return text


def _doubts(results: Results) -> list[str]:
    """Why the score may say less than it seems to."""
    record, found = results.ranked[0].main, list(results.data.warnings)
    if len(results.leaked_rows) == record.test.images:
        found.append(
            "Every test image has a copy in another split, so the score says nothing about new images."
        )
    if absent := [name for at, name in enumerate(record.classes) if not record.test.per_class.images[at]]:
        found.append(f"No score covers {first_few(absent)}: the test split has no such image.")
    if (groups := results.test_split.groups) and (count := len(set(groups))) < FEW_GROUPS:
        interval = results.ranked[0].interval(groups).span
        found.append(
            f"The test images are only {counted(count, 'group')} of related images or copies, so the 95 % "
            f"interval of {metrics_of(results.task)['top1']} is {interval}."
        )
    return found


def _without_leaks(results: Results, runs: SeedRuns) -> str | None:
    if not results.leaked_rows:
        return None
    return percent(results.without_leaks(runs, headline(results.task))) or "no image left"


def _with_scope(runs: SeedRuns, name: str) -> str | None:
    shown = percent(runs.on_test(name))
    return shown and shown + runs.main.test.class_scope(name)


def _split_notes(results: Results) -> list[str]:
    notes, groups = [], results.test_split.groups
    if results.data.groups:
        cut = "test" in results.data.cut
        notes.append(
            f"The split is grouped: each of the {results.data.groups:,} groups lies in one split."
            if cut
            else f"The images form {results.data.groups:,} groups, and the test split is the data's own."
        )
    if groups:
        notes.append(
            f"The test images form {counted(len(set(groups)), 'group')} of related images or copies, and the "
            "interval allows for that."
        )
    if leaked := len(results.leaked_rows):
        notes.append(
            f"“Without leaks” leaves out {counted(leaked, 'test image')} with a copy in another split."
        )
    if left_out := results.data.images["test"] - len(results.test_split):
        notes.append(
            f"All scores leave out {counted(left_out, 'test image')} that the audit found to be copies."
        )
    return notes


def leaderboard(results: Results) -> list[Block]:
    seeds, labels = len(results.ranked[0].records), metrics_of(results.task, len(results.data.classes))
    several = len(results.variants) > 1
    rows = [
        {
            "Variant": runs.main.variant,
            "Precision": runs.main.precision_label,
            "mAP": _with_scope(runs, "map"),
            labels["top1"].capitalize(): percent(runs.top1),
            "95 % interval": runs.interval(results.test_split.groups).span,
            "Cross-validated": str(runs.main.cv.score) if runs.main.cv else None,
            "Seed s.d.": f"{100 * stdev(run.test.top1 for run in runs.records):.2f}" if seeds > 1 else None,
            "Without leaks": _without_leaks(results, runs),
            "On validation": percent(runs.on_validation(headline(results.task))) if several else None,
            "Without TTA": percent(runs.on_test("plain_top1")),
            **{
                label[0].upper() + label[1:]: _with_scope(runs, name)
                for name, label in labels.items()
                if name not in ("map", "top1")
            },
            "Loss": f"{runs.on_test('loss'):.4f}",
            "Size MB": amount(runs.main.size_mb) if runs.main.size_mb else None,
            "img/s": speed(runs.images_per_s, runs.emulated),
            "Peak MB": amount(runs.peak_memory_mb),
        }
        for runs in results.ranked
    ]
    notes = ["The interval covers the choice of test images, not the choice of seed."]
    if seeds > 1:
        notes.append(f"Figures are means over {seeds} seeds; curves and mistakes are the main seed's.")
    notes += _split_notes(results)
    if results.cross_validated:
        notes.append(
            f"“Cross-validated” is a probe's {labels[headline(results.task)]} on all splits. Each image is "
            "answered by a head that never saw it or its group. Labels that the model chose are not scored."
        )
    if any(row["Without TTA"] for row in rows):
        notes.append("Top-1 includes test-time augmentation (TTA) where the recipe has it.")
    blocks: list[Block] = [table(rows, ("Precision",)), paragraph(" ".join(notes))]
    if any(runs.emulated for runs in results.ranked):
        blocks.append(paragraph(EMULATION_NOTE))
    return blocks
