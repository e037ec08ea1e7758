"""The reports' parts about how each run went: training, precision, numerics, profile and hardware."""

from collections import defaultdict

from halftone.core.markup.blocks import BLANK, Block, Table, paragraph, table, warning
from halftone.core.markup.numbers import amount, percent, speed
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.seeds import SeedRuns, same_machine
from halftone.metrics import metrics_of
from halftone.report.results import Results
from halftone.train.diagnostics import NumericsRecord

EMULATION_NOTE = (
    "Emulated: the device has no fast half-precision kernels, so half values were rounded from fp32 kernels. "
    "The accuracy is half precision's; the speed and memory say nothing about it."
)


def training(results: Results) -> list[Block]:
    rows = [
        {
            "Variant": record.variant,
            "Parameters": f"{record.training.parameters:,}",
            **_best_checkpoint(record),
            "Seconds": amount(record.training.seconds),
            "Seconds to target": amount(took) if (took := record.training.seconds_to_target) else None,
            "Reduced from its recipe": "; ".join(record.reduced) or None,
        }
        for record in results.main_runs
    ]
    return [table(rows, ("Reduced from its recipe",))]


def _best_checkpoint(record: RunRecord) -> dict[str, str | None]:
    run = record.training
    decay = f"{run.head_decays[run.kept_epoch - 1]:g}" if run.head_decays else None
    return {
        "Epochs": None if decay else str(len(run.history)),
        "Best epoch": None if decay else str(run.kept_epoch or "the start"),
        "Head's decay": decay,
        "Chosen by": metrics_of(record.task).get(run.metric, run.metric)
        if run.history[-1].validated
        else None,
        "Skipped steps": None if decay else _skipped(record),
    }


def precision_comparison(results: Results) -> list[Block]:
    runs = results.precision_runs
    baselines = {record.variant: record for record in runs if record.precision == "fp32"}
    rows = [
        {
            "Variant": record.variant,
            "Precision": record.precision_label,
            "mAP": percent(getattr(record.test, "map", None)),
            metrics_of(results.task)["top1"].capitalize(): percent(record.test.top1),
            "95 % interval": SeedRuns([record]).interval(results.test_split.groups).span,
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
    if fp32 and fp32 is not record and native and same_machine([record, fp32]) and fp32.training.images_per_s:
        return f"{record.training.images_per_s / fp32.training.images_per_s:.2f}×"
    return None


def _skipped(record: RunRecord) -> str:
    return f"{record.training.skipped_steps:,} of {record.training.steps:,}"


def numerics_advice(results: Results) -> list[Block]:
    rows = [{"Variant": name, "Advice": record.advice} for name, record in results.numerics.items()]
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
