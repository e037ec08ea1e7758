"""Which model to ship: a student beside its teacher, and beside its own network frozen."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from halftone.core.markup.blocks import Block, Code, paragraph, table
from halftone.core.markup.numbers import amount, counted, percent
from halftone.evaluate.run_record import Alternative
from halftone.evaluate.seeds import SeedRuns
from halftone.metrics import headline, metrics_of
from halftone.report.results import Results

if TYPE_CHECKING:
    from halftone.review.verdict import Change


@dataclass(frozen=True)
class Candidate:
    name: str
    score: float
    size_mb: float
    milliseconds: float
    # Against the teacher. None for the teacher itself.
    change: "Change | None" = None


def students(results: Results) -> list[SeedRuns]:
    return [runs for runs in results.variants.values() if runs.main.choice]


def judged_metric(student: SeedRuns) -> str:
    """The student's own, unless that is the loss, which would also judge the models' calibration."""
    metric = student.main.training.metric
    return headline(student.main.task) if metric == "loss" else metric


def candidates(results: Results, student: SeedRuns) -> list[Candidate]:
    """The teacher, the student and the frozen network, judged as `halftone review` judges two revisions."""
    # Only now, since the review's statistics import SciPy.
    from halftone.review.comparison import VariantReview
    from halftone.review.pairing import Pairing
    from halftone.review.verdict import judge

    record, metric = student.main, judged_metric(student)
    choice, groups = record.choice, results.test_split.groups
    assert choice is not None

    def as_runs(name: str, model: Alternative) -> SeedRuns:
        return SeedRuns([record.model_copy(update={"test": model.test, "model_digest": name})])

    teacher, frozen = as_runs("teacher", choice.teacher), as_runs("frozen", choice.frozen)
    rows = np.arange(record.test.images)
    pairing = Pairing(rows, rows, record.classes, np.array(groups) if groups else None)
    others = {record.variant: student, (frozen_name := f"{record.variant}'s network, frozen"): frozen}
    evidence = {
        name: VariantReview(teacher, runs, pairing, metric).evidence() for name, runs in others.items()
    }
    if choice.teacher_is_probe:  # no seed affects either fitted head
        evidence[frozen_name] = evidence[frozen_name]._replace(trading=None)
    changes = judge(evidence, results.margin)
    large, small = ((model.size_mb, model.milliseconds) for model in (choice.teacher, choice.frozen))
    return [
        Candidate(f"{choice.teacher_name} (teacher)", teacher.on_test(metric) or 0, *large),
        *(Candidate(name, runs.on_test(metric) or 0, *small, changes[name]) for name, runs in others.items()),
    ]


def choice_section(results: Results) -> list[Block]:
    blocks: list[Block] = []
    for student in students(results):
        label = metrics_of(results.task)[judged_metric(student)]
        teacher, small, _ = found = candidates(results, student)
        assert small.change is not None
        faster, gap = teacher.milliseconds / small.milliseconds, 100 * small.change.delta
        blocks += [
            paragraph(
                f"{small.name} takes {amount(small.size_mb)} MB against its teacher's "
                f"{amount(teacher.size_mb)}, and is {amount(faster)} times "
                f"as fast. Its {label} is {abs(gap):.1f} points {'lower' if gap < 0 else 'higher'}."
            ),
            table([_row(candidate, label) for candidate in found], ("Verdict",)),
            paragraph(*_method(student)),
        ]
    return [
        *blocks,
        paragraph(
            "The frozen network has a head fitted on the labels alone: it is what you get without a teacher. "
            f"Verdicts pair the models on the same {counted(len(results.test_split), 'test image')}, as ",
            Code("halftone review"),
            f" does; “equivalent” means within {100 * results.margin:g} points. A table's intervals hold "
            "together at 95 %.",
        ),
    ]


def _method(student: SeedRuns) -> list[str]:
    choice = student.main.choice
    assert choice is not None
    spans = [
        f"Sizes are those of the fp32 weights. Times are the median processor time of {choice.runtime} in "
        f"fp32 on one thread of {choice.cpu}, one photo at a time, without decoding or resizing it."
    ]
    if choice.runtime == "PyTorch":
        spans += [" Exported files are usually faster. They are timed if Halftone's ", Code("onnx")]
        spans.append(" extra is installed and both models can be exported.")
    return spans


def _row(candidate: Candidate, label: str) -> dict[str, str | None]:
    change = candidate.change
    return {
        "Model": candidate.name,
        "MB": amount(candidate.size_mb),
        "ms a photo": amount(candidate.milliseconds),
        f"Test {label}": percent(candidate.score),
        "Against the teacher": f"{100 * change.delta:+.2f}" if change else None,
        "95 % interval": f"{100 * change.low:+.2f} to {100 * change.high:+.2f}" if change else None,
        "Verdict": change.verdict if change else None,
    }
