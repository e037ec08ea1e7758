"""The order of the reports, and their first part: the result."""

from halftone.documents.blocks import Block, Code, paragraph, table, warning
from halftone.documents.wording import accuracy_interval, amount, counted, percent, precision_name, speed
from halftone.report import class_sections, data_sections, run_sections, trust_sections
from halftone.report.results import Results
from halftone.report.run_sections import EMULATION_NOTE
from halftone.tasks.metrics import HEADLINE_METRICS, METRICS, metrics_of

SAMPLE = "data/sources/sample.yaml"


def outline(results: Results) -> dict[str, list[Block]]:
    """The sections by title, without those that have nothing to show."""
    return {
        "Result": leaderboard(results),
        **({"Precision": run_sections.precision_comparison(results)} if results.precision_runs else {}),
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


def headline(results: Results) -> list[Block]:
    best = results.ranked[0]
    classes = counted(len(best.main.classes), "class", "classes")
    metric = metrics_of(results.task)[HEADLINE_METRICS[results.task]]
    lead = f"Highest test {metric}: {best.main.variant}," if len(results.variants) > 1 else f"Test {metric}:"
    blocks: list[Block] = [
        paragraph(
            f"{lead} {percent(best.headline)} on {counted(best.main.test.images, 'image')} of {classes}."
        )
    ]
    blocks += [warning(f"{run.variant}: {' '.join(run.hints)}") for run in results.main_runs if run.hints]
    reduced = sum(bool(record.reduced) for record in results.main_runs)
    if reduced:
        everyone = reduced == len(results.variants)
        subject = (
            "This run is"
            if len(results.variants) == 1
            else "These runs are"
            if everyone
            else "Some of these runs are"
        )
        command = Code(
            "dvc exp run -S preset=full -S epochs=null -S batch_size=null -S width=null -S limit=null"
        )
        on_sample = results.data.params.get("dataset") == SAMPLE
        ending = [", or ", Code("make full"), " for CIFAR-10."] if on_sample else ["."]
        text = f"{subject} reduced from the recipe, and may score well below it. To run in full: "
        blocks.append(warning(text, command, *ending))
    return blocks


def leaderboard(results: Results) -> list[Block]:
    seeds, labels = len(results.ranked[0].records), metrics_of(results.task)
    rows = [
        {
            "Variant": runs.main.variant,
            "Precision": precision_name(runs.main),
            "mAP": percent(runs.accuracy("map")),
            labels["top1"].capitalize(): percent(runs.top1),
            "95 % interval": accuracy_interval(runs.top1, runs.main.test.images),
            "Seed s.d.": f"{100 * runs.top1_spread:.2f}" if seeds > 1 else None,
            "Without leaks": percent(results.without_leaks(runs)) if results.audit.leaked_test_rows else None,
            "Without TTA": percent(runs.plain_top1),
            **{
                label[0].upper() + label[1:]: percent(runs.accuracy(name))
                for name, label in labels.items()
                if name not in ("map", "top1") and len(runs.main.classes) >= METRICS[name].least_classes
            },
            "Loss": f"{runs.loss:.4f}",
            "img/s": speed(runs.images_per_s, runs.emulated),
            "Peak MB": amount(runs.peak_memory_mb),
        }
        for runs in results.ranked
    ]
    notes = ["The interval covers the choice of test images, not the choice of seed."]
    if seeds > 1:
        notes.append(f"Figures are means over {seeds} seeds; curves and mistakes are the main seed's.")
    if leaked := len(results.audit.leaked_test_rows):
        notes.append(
            f"“Without leaks” leaves out {counted(leaked, 'test image')} with a copy in another split."
        )
    if any(row["Without TTA"] for row in rows):
        notes.append("Top-1 includes test-time augmentation (TTA) where the recipe has it.")
    blocks: list[Block] = [table(rows, ("Precision",)), paragraph(" ".join(notes))]
    if any(runs.emulated for runs in results.ranked):
        blocks.append(paragraph(EMULATION_NOTE))
    return blocks
