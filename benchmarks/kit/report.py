"""The results as Markdown: the targets beside what was measured, and a table for each race."""

from benchmarks.kit.jobs import HIVERGE, Job
from benchmarks.kit.results import DONE, FAILED, OUT_OF_MEMORY, Outcome, Results
from benchmarks.race import Result, table_text

REPORT_FILE = "results.md"
RECORD, RIVAL = "record/speedrun_record", f"record/{HIVERGE}"
# A faster run counts only at the same top-1. This is about three standard errors for five runs a side.
TOP1_MARGIN = 0.0025
_TITLES = {
    "photos": "ResNet-50 on JPEGs at 224 px, batch 256",
    "features": "Features of a small ViT at 224 px",
    "finetune": "Fine-tuning a small ViT at 224 px",
    "record": "CIFAR-10 by the records' clock",
}


class NotMeasured(Exception):
    pass


def report_text(jobs: list[Job], results: Results) -> str:
    parts = ["# GPU benchmarks"]
    if results.rehearsal:
        parts.append("This is a rehearsal with tiny jobs. Its figures say nothing about a GPU.")
    parts.append(table_text("Targets", ["What", "Target", "Measured", "Verdict"], target_rows(results)))
    for table in dict.fromkeys(job.table for job in jobs if job.data):
        own = [job for job in jobs if job.table == table]
        if any(job.name in results.outcomes for job in own):
            header, rows = (_record_table if table == "record" else _race_table)(own, results)
            parts.append(table_text(_TITLES.get(table, f"{table} on CIFAR-10"), header, rows))
    rows = [_job_row(job, results) for job in jobs]
    parts.append(table_text("Jobs", ["Job", "State", "Seconds", "Estimate", "Card", "Last line"], rows))
    return "\n\n".join(parts) + "\n"


def target_rows(results: Results) -> list[list[object]]:
    targets = (
        ("ResNet-50 from JPEGs, over synthetic batches", 0.9, "photos/streamed", "photos/synthetic"),
        ("ResNet-50 from JPEGs in bf16, over fp32", 3.0, "photos/streamed", "photos/fp32"),
        ("`speedrun_record`'s time, over hiverge's", 0.8, RECORD, RIVAL),
    )
    rows: list[list[object]] = []
    for title, target, *names in targets:
        is_time = RECORD in names
        row: list[object] = [title, f"{'at most' if is_time else 'at least'} {target:g}×"]
        try:
            ours, other = comparable(results, *names)
            if not is_time and _launching(ours) != _launching(other):
                raise NotMeasured(
                    f"one side's steps were {_launching(ours)}, the other's {_launching(other)}"
                )
        except NotMeasured as reason:
            rows.append([*row, "not measured", reason])
            continue
        if is_time:
            ratio, top1 = ours.median("seconds") / other.median("seconds"), (_top1(ours), _top1(other))
            measured = f"{ratio:.2f}×, with top-1 {top1[0]:.2%} against {top1[1]:.2%}"
            met = ratio <= target and top1[0] >= top1[1] - TOP1_MARGIN
        else:
            ratio = _speed(ours) / _speed(other)
            measured, met = f"{ratio:.2f}×", ratio >= target
        rows.append([*row, measured, "rehearsal" if results.rehearsal else "met" if met else "missed"])
    return rows


def comparable(results: Results, *names: str) -> list[Outcome]:
    """The jobs of one ratio. Without any one of them there is no ratio: the missing peer may be the best."""
    if missing := [f"{name}: {results.state(name)}" for name in names if results.state(name) != DONE]:
        raise NotMeasured("; ".join(dict.fromkeys(missing)))
    outcomes = [results.outcomes[name] for name in names]
    if len({outcome.card for outcome in outcomes}) > 1:
        raise NotMeasured("they ran on different cards")
    return outcomes


def _race_table(jobs: list[Job], results: Results) -> tuple[list[str], list[list[object]]]:
    peers, rows = [job.name for job in jobs if job.is_peer], list[list[object]]()
    for job in jobs:
        if results.state(job.name) != DONE:
            rows.append([job.name, results.state(job.name), *[""] * 5])
            continue
        own, ratio = results.outcomes[job.name], ""
        # The peers load data, and in one precision.
        if not job.is_peer and job.name not in ("photos/synthetic", "photos/fp32"):
            try:
                ratio = f"{_speed(own) / max(map(_speed, comparable(results, job.name, *peers)[1:])):.2f}×"
            except NotMeasured as reason:
                ratio = f"not measured ({reason})"
        flops = own.values("flops_an_image")
        arithmetic = f"{_speed(own) * flops[0] / 1e12:.0f}" if flops else ""
        start, peak = own.median("cold_seconds"), own.values("peak_mb")[-1]
        speeds, path = Result(start, own.values("images_per_s")), "; ".join(own.values("path"))
        rows.append([job.name, speeds, ratio, arithmetic, f"{start:.0f}", f"{peak:,.0f}", path])
    return ["Job", "img/s", "Over the fastest peer", "TFLOP/s", "First step, s", "Peak, MB", "Path"], rows


def _record_table(jobs: list[Job], results: Results) -> tuple[list[str], list[list[object]]]:
    rows: list[list[object]] = []
    for job in jobs:
        if results.state(job.name) != DONE:
            rows.append([job.name, results.state(job.name), "", "", ""])
            continue
        own = results.outcomes[job.name]
        median, seconds = own.median("seconds"), own.values("seconds")
        try:
            ratio = f"{comparable(results, RECORD, job.name)[0].median('seconds') / median:.2f}×"
        except NotMeasured as reason:
            ratio = f"not measured ({reason})"
        shown = f"{median:.3f} ({min(seconds):.3f}–{max(seconds):.3f})"
        rows.append([job.name, shown, f"{_top1(own):.2%}", ratio, "; ".join(own.values("path")[-1:])])
    return ["Job", "Seconds", "Top-1", "`speedrun_record`'s time over this", "Path"], rows


def _job_row(job: Job, results: Results) -> list[object]:
    if (own := results.outcomes.get(job.name)) is None:
        return [job.name, results.state(job.name), "", job.seconds, "", ""]
    tells = own.state in (FAILED, OUT_OF_MEMORY) or job.contender == "pytest"
    last = own.output.strip().rpartition("\n")[2].strip("= ")[:200].replace("|", r"\|") if tells else ""
    return [job.name, own.state, f"{own.seconds:.0f}", job.seconds, own.card, last]


def _launching(outcome: Outcome) -> str:
    """Of a path such as "compiled, captured, streamed; a note", the part before the data's source."""
    return "".join(outcome.values("path")).partition(";")[0].rpartition(", ")[0]


def _speed(outcome: Outcome) -> float:
    return outcome.median("images_per_s")


def _top1(outcome: Outcome) -> float:
    return sum(values := outcome.values("top1")) / len(values)
