"""The student beside its teacher and its frozen network, through the stages."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from halftone.config.selection import Runs
from halftone.core.runs import RunName
from halftone.evaluate.latency import milliseconds
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.seeds import SeedRuns
from halftone.report.choice import candidates
from halftone.report.results import Results
from halftone.review.comparison import VariantReview
from halftone.review.pairing import Pairing
from halftone.review.verdict import judge
from tests.support import run_stages
from tests.train.students import BEFORE_TRAINING, STUDENT, student_params, write_partly_labelled


@pytest.mark.slow
@pytest.mark.parametrize(("teacher", "metric"), [("probe", "top1"), ("finetune", "map")])
def test_each_row_is_what_that_model_scores_as_a_variant(tmp_path, monkeypatch, tiny_dinov2, teacher, metric):
    runtime = "onnxruntime" if teacher == "probe" else "PyTorch"
    if runtime == "PyTorch":  # as without the onnx extra
        monkeypatch.setitem(sys.modules, "onnxscript", None)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    dataset = write_partly_labelled(tmp_path / "photos", several_labels=metric == "map")
    names = [teacher, "student", "frozen"]
    changes = {"variants": names, "recipes.student.teacher": teacher, "data.test_fraction": 0.4}
    changes |= {"recipes.frozen": {"base": "probe", "network": STUDENT["network"]}, "review.margin": 30}
    changes |= {"recipes.finetune.epochs": 2, "data.label_separator": ";" if metric == "map" else None}
    params = student_params(tiny_dinov2, dataset, changes)
    run_stages(
        params, *BEFORE_TRAINING, *(f"{step}@{name}" for name in names for step in ("train", "evaluate"))
    )
    run_stages(params, "plot")

    summary = json.loads(Path("metrics/summary.json").read_text())
    results = Results.load(Runs.from_params(params))
    rows = candidates(results, results.variants["student"])
    assert len({round(row.score, 4) for row in rows}) > 1
    for name, row in zip(names, rows, strict=True):
        size = Path(f"models/{name}/model.safetensors").stat().st_size / 1e6
        assert row.size_mb == summary[name]["size_mb"] == pytest.approx(size, abs=0.005)
        assert row.score == pytest.approx(summary[name][metric], abs=1e-4) and row.milliseconds > 0

    runs = {name: SeedRuns([RunRecord.load(RunName(name).record_file)]) for name in names}
    images = np.arange(len(results.test_split))
    pairing = Pairing(images, images, runs[teacher].main.classes)
    reviews = {name: VariantReview(runs[teacher], runs[name], pairing, metric) for name in names[1:]}
    evidence = {name: review.evidence() for name, review in reviews.items()}
    assert [row.change for row in rows[1:]] == list(judge(evidence, results.margin).values())
    report = Path("metrics/report.md").read_text()
    for change in judge(evidence, 0.3).values():
        assert f"{100 * change.low:+.2f} to {100 * change.high:+.2f} | {change.verdict}" in report
    assert f"processor time of {runtime} in fp32" in report
    assert "within 30 points" in report and Path("metrics/plots/accuracy-latency-student.png").is_file()
    assert "Test accuracy against latency" in Path("metrics/report.html").read_text()


def test_latency_counts_work_on_one_thread_and_not_waiting():
    threads = []

    def run():
        threads.append(torch.get_num_threads())
        until = time.thread_time() + 0.02
        while time.thread_time() < until:
            pass
        time.sleep(0.02)

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        found = milliseconds(run)
        assert 20 <= found < 25 and set(threads) == {1} and torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
