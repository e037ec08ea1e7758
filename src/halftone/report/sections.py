"""The text and tables that the Markdown and the HTML report share."""

from collections import defaultdict

from halftone.documents.blocks import BLANK, Block, Code, Table, paragraph, table, warning
from halftone.documents.wording import accuracy_interval, amount, counted, percent, precision_name, speed
from halftone.formats.diagnostics import NumericsRecord
from halftone.formats.packed import SPLITS
from halftone.formats.run_record import RunRecord
from halftone.report.results import Results
from halftone.scoring.confusion import confusions
from halftone.scoring.seeds import same_machine
from halftone.tasks.metrics import ACCURACIES

EMULATION_NOTE = (
    "Emulated: the device has no fast half-precision kernels, so half values were rounded from fp32 kernels. "
    "The accuracy is half precision's; the speed and memory say nothing about it."
)


def outline(results: Results) -> dict[str, list[Block]]:
    """The sections by title, without those that have nothing to show."""
    return {
        "Leaderboard": leaderboard(results),
        **({"Precision": precision_comparison(results)} if results.precision_runs else {}),
        "Training": training(results),
        "Mistakes": mistakes_overview(results),
        **({"Numerics": numerics_advice(results)} if results.numerics else {}),
        **({"Profile": step_times(results)} if results.profile else {}),
        "Data": data_audit(results),
        "Hardware": hardware(results),
    }


def headline(results: Results) -> list[Block]:
    best = results.ranked[0]
    classes = counted(len(best.main.classes), "class", "classes")
    blocks: list[Block] = [
        paragraph(
            f"Highest test top-1: {best.main.variant}, {percent(best.top1)} "
            f"on {counted(best.main.test.images, 'image')} of {classes}."
        )
    ]
    reduced = sum(bool(record.reduced) for record in results.main_runs)
    if reduced:
        subject = "This run is" if reduced == len(results.variants) else "Some of these runs are"
        blocks.append(
            warning(
                f"{subject} reduced from the recipe, and may score well below it. To run in full: ",
                Code(
                    "dvc exp run -S preset=full -S epochs=null -S batch_size=null -S width=null -S limit=null"
                ),
                ", or ",
                Code("make full"),
                " for CIFAR-10.",
            )
        )
    return blocks


def leaderboard(results: Results) -> list[Block]:
    seeds = len(results.ranked[0].records)
    rows = [
        {
            "Variant": runs.main.variant,
            "Precision": precision_name(runs.main),
            "Top-1": percent(runs.top1),
            "95 % interval": accuracy_interval(runs.top1, runs.main.test.images),
            "Seed s.d.": f"{100 * runs.top1_spread:.2f}" if seeds > 1 else None,
            "Without TTA": percent(runs.plain_top1),
            **{
                kind.label.capitalize(): percent(runs.accuracy(name))
                for name, kind in ACCURACIES.items()
                if name != "top1" and len(runs.main.classes) >= kind.least_classes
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
    if any(row["Without TTA"] for row in rows):
        notes.append("Top-1 includes test-time augmentation (TTA) where the recipe has it.")
    blocks: list[Block] = [table(rows, ("Precision",)), paragraph(" ".join(notes))]
    if any(runs.emulated for runs in results.ranked):
        blocks.append(paragraph(EMULATION_NOTE))
    return blocks


def training(results: Results) -> list[Block]:
    rows = [
        {
            "Variant": record.variant,
            "Parameters": f"{record.training.parameters:,}",
            "Epochs": str(len(record.training.history)),
            "Kept epoch": str(record.training.kept_epoch),
            "Skipped steps": _skipped(record),
            "Seconds": amount(record.training.seconds),
            "Seconds to target": None
            if (took := record.training.seconds_to_target) is None
            else amount(took),
            "Reduced from its recipe": "; ".join(record.reduced) or None,
        }
        for record in results.main_runs
    ]
    return [table(rows, ("Reduced from its recipe",))]


def precision_comparison(results: Results) -> list[Block]:
    runs = results.precision_runs
    baselines = {record.variant: record for record in runs if record.precision == "fp32"}
    rows = [
        {
            "Variant": record.variant,
            "Precision": precision_name(record),
            "Top-1": percent(record.test.top1),
            "95 % interval": accuracy_interval(record.test.top1, record.test.images),
            "img/s": speed(record.training.images_per_s, record.training.hardware.emulated),
            "Speed against fp32": _speed_ratio(record, baselines.get(record.variant)),
            "Peak MB": amount(record.training.peak_memory_mb),
            "Skipped steps": _skipped(record),
        }
        for record in runs
    ]
    blocks: list[Block] = [
        table(rows, ("Precision",)),
        paragraph("One seed each: another seed alone can move top-1 as far as another precision does."),
    ]
    if any(record.training.hardware.emulated for record in runs):
        blocks.append(paragraph(EMULATION_NOTE))
    return blocks


def _speed_ratio(record: RunRecord, fp32: RunRecord | None) -> str | None:
    """Only where the hardware really computed in the format."""
    hardware = record.training.hardware
    native = hardware.tf32 if record.precision == "tf32" else not hardware.emulated
    if fp32 is None or fp32 is record or not native or not same_machine([record, fp32]):
        return None
    if not fp32.training.images_per_s:
        return None
    return f"{record.training.images_per_s / fp32.training.images_per_s:.2f}×"


def _skipped(record: RunRecord) -> str:
    return f"{record.training.skipped_steps:,} of {record.training.steps:,}"


def mistakes_overview(results: Results) -> list[Block]:
    rows: list[dict[str, str | None]] = []
    for record in results.main_runs:
        names = record.classes
        recalls = record.test.per_class.recall
        recall, weakest = min((recall, index) for index, recall in enumerate(recalls) if recall is not None)
        commonest = [
            f"{names[label]} taken for {names[prediction]} ({counted(images, 'image')})"
            for label, prediction, images in confusions(record.test.outcomes)[:1]
        ]
        rows.append(
            {
                "Variant": record.variant,
                "Weakest class": f"{names[weakest]} ({percent(recall, 1)} found)",
                "Commonest mistake": commonest[0] if commonest else "none",
                "Calibration error": percent(record.test.calibration.error, 1),
            }
        )
    return [table(rows, ("Weakest class", "Commonest mistake"))]


def class_table(record: RunRecord) -> Table:
    """The weakest classes first."""
    scores = record.test.per_class
    order = sorted(
        range(len(record.classes)), key=lambda index: (not scores.images[index], scores.f1[index] or 0)
    )
    return table(
        [
            {
                "Class": record.classes[index],
                "Number": str(index),
                "Images": f"{scores.images[index]:,}",
                "Recall": percent(scores.recall[index], 1),
                "Precision": percent(scores.precision[index], 1),
                "F1": percent(scores.f1[index], 1),
            }
            for index in order
        ]
    )


def numerics_advice(results: Results) -> list[Block]:
    rows: list[dict[str, str | None]] = [
        {"Variant": name, "Advice": record.advice} for name, record in results.numerics.items()
    ]
    return [table(rows, ("Advice",))]


def layer_table(record: NumericsRecord) -> Table:
    return table(
        [
            {
                "Layer": layer.layer,
                "Format": name,
                "Lost, no scale": percent(layer.underflow_unscaled),
                "Lost, scaled": percent(layer.underflow_scaled),
                "Headroom, bits": f"{layer.headroom_bits:.1f}",
                "Cosine with fp32": BLANK if layer.agreement is None else f"{layer.agreement:.4f}",
                "Problem": layer.problem,
            }
            for name, numerics in record.formats.items()
            for layer in numerics.layers
        ],
        ("Format", "Problem"),
    )


def profile_ranges(profile: dict[str, dict[str, float]]) -> list[str]:
    return list(dict.fromkeys(name for ranges in profile.values() for name in ranges))


def step_times(results: Results) -> list[Block]:
    names = profile_ranges(results.profile)
    rows = [
        {"Variant": variant} | {name: f"{ranges[name]:.2f}" if name in ranges else None for name in names}
        for variant, ranges in results.profile.items()
    ]
    note = "Mean milliseconds a step."
    if any(results.variants[variant].emulated for variant in results.profile):
        note += " Half precision was emulated, and real half-precision hardware divides its time differently."
    return [table(rows), paragraph(note)]


def data_audit(results: Results) -> list[Block]:
    data = results.data
    counts = {
        "Classes": len(data.classes),
        "Train": data.images["train"],
        "Validation": data.images["val"],
        "Test": data.images["test"],
        "Skipped": data.skipped,
        "Duplicates": data.duplicates,
        "Leaks": data.leaks,
        "Label conflicts": data.label_conflicts,
    }
    strays = {
        "Ignored files": data.ignored_files,
        "Rows without files": data.rows_without_files,
        "Files without rows": data.files_without_rows,
    }
    counts |= {name: count for name, count in strays.items() if count}
    blocks: list[Block] = [table([{name: f"{count:,}" for name, count in counts.items()}])]
    blocks += [paragraph(note) for note in data.notes]
    if not data.images["val"]:
        blocks.append(paragraph("There is no validation split, so each run kept its last weights."))
    return blocks


def data_details(results: Results) -> dict[str, Table]:
    """Tables too long for the Markdown report, by title."""
    data = results.data
    counts = [
        [name, *(f"{data.class_counts[split][index]:,}" for split in SPLITS)]
        for index, name in enumerate(data.classes)
    ]
    details = {"Images in each class": Table(["Class", "Train", "Validation", "Test"], counts)}
    if examples := [[kind.replace("_", " "), line] for kind, lines in data.examples for line in lines]:
        details["Examples of what was found"] = Table(
            ["Finding", "Example"], examples, frozenset({"Example"})
        )
    return details


def hardware(results: Results) -> list[Block]:
    runs_by_setup: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for record in results.all_runs:
        used = record.training.hardware
        flags = {"emulated half precision": used.emulated, "TF32": used.tf32, "compiled": used.compiled}
        flags["captured steps"] = used.captured
        mode = ", ".join(name for name, on in flags.items() if on) or BLANK
        setup = (f"{used.name} ({used.device})", str(used.threads), str(used.workers), used.torch, mode)
        runs_by_setup[setup].append(record.run)
    rows = [
        [*setup, "all" if len(runs_by_setup) == 1 else ", ".join(runs)]
        for setup, runs in runs_by_setup.items()
    ]
    columns = ["Device", "Threads", "Workers", "PyTorch", "Mode", "Runs"]
    fallbacks = [
        warning(f"{r.run}: {text}.") for r in results.all_runs for text in r.training.hardware.fallbacks
    ]
    return [Table(columns, rows, frozenset({"PyTorch", "Mode", "Runs"})), *fallbacks]
