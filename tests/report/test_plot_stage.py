import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from halftone.core.errors import HalftoneError
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.scores import score
from halftone.report.class_sections import CLASSES_SHOWN
from halftone.report.documents import markdown_report
from halftone.report.main import write_outputs
from halftone.report.results import Results
from halftone.train.diagnostics import NUMERICS_DIR, PROFILE_FILE, ProfileRecord
from tests.report.synthetic import (
    AWKWARD_CLASSES,
    numerics_record,
    run_record,
    training_record,
    write_project,
)

STAGE = Path(__file__).parents[2] / "stages" / "plot.py"


def run_stage(root):
    command = [sys.executable, "-X", "importtime", STAGE]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def plotted(tmp_path_factory):
    """The stage's outputs with every option on, and leftovers of a deselected variant."""
    root = tmp_path_factory.mktemp("project")
    options = {"extra_seeds": [1, 2], "compare_precisions": ["fp32", "FP16"]}
    write_project(root, AWKWARD_CLASSES, ("small", "big_net"), sizes=((8, 8), (90, 300)), **options)
    numerics_record().save(root / NUMERICS_DIR / "small.json")
    ranges = {"step": 10.0, "forward": 3.0, "backward": 6.0}
    ProfileRecord(milliseconds={"small": ranges, "dropped": ranges}).save(root / PROFILE_FILE)
    run_record("dropped", AWKWARD_CLASSES).save(root / "metrics/runs/dropped.json")
    numerics_record().save(root / NUMERICS_DIR / "dropped.json")
    (root / "metrics/curves").mkdir()
    (root / "metrics/curves/dropped.csv").touch()
    finished = run_stage(root)
    assert finished.returncode == 0, finished.stderr[-2000:]
    return root / "metrics", finished.stderr


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_summary_holds_the_mean_over_seeds(plotted):
    metrics, _ = plotted
    summary = json.loads((metrics / "summary.json").read_text())
    assert list(summary) == ["small", "big_net"]
    runs = [RunRecord.load(metrics / f"runs/small{suffix}.json") for suffix in ("", ".seed-1", ".seed-2")]
    assert len({run.test.top1 for run in runs}) > 1
    assert summary["small"] == {
        "top1": round(np.mean([run.test.top1 for run in runs]), 4),
        "loss": round(np.mean([run.test.loss for run in runs]), 4),
        "images_per_s": 1230,
        "peak_memory_mb": 812,
        "balanced_top1": round(np.mean([run.test.balanced_top1 for run in runs]), 4),
    }


def test_curves_have_a_row_an_epoch(plotted):
    metrics, _ = plotted
    assert sorted(path.name for path in (metrics / "curves").iterdir()) == ["big_net.csv", "small.csv"]
    rows = list(csv.DictReader((metrics / "curves/small.csv").read_text().splitlines()))
    assert [(row["epoch"], row["lr"]) for row in rows] == [("1", "0.1"), ("2", "0.05"), ("3", "0.0333333")]
    assert rows[0]["train_top5"] == ""


def test_every_picture_is_drawn_and_in_the_page(plotted):
    metrics, _ = plotted
    pictures = {path.stem: path for path in (metrics / "plots").iterdir()}
    shared = {"curves", "accuracy-speed", "calibration", "predictions", "loss-scale", "precision", "profile"}
    assert set(pictures) == shared | {"coverage", "confusion-small", "confusion-big_net", "numerics-small"}
    assert all(np.asarray(Image.open(path)).std() > 5 for path in pictures.values())
    assert (metrics / "report.html").read_text().count('<img class="figure"') == len(pictures)


def test_a_deselected_variant_is_not_reported(plotted):
    metrics, _ = plotted
    assert "dropped" not in (metrics / "report.md").read_text() + (metrics / "report.html").read_text()


def test_class_names_stay_text(plotted):
    metrics, _ = plotted
    page = (metrics / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|<img src=x|\x1b|https?://", page)
    rendered = MarkdownIt("commonmark").enable("table").render((metrics / "report.md").read_text())
    tags = {"h1", "h2", "p", "blockquote", "code", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", rendered)) == tags


def test_the_stage_warns_of_nothing_and_loads_no_torch(plotted):
    _, stderr = plotted
    assert all(line.startswith("import time:") for line in stderr.splitlines())
    assert not re.search(r"\| +(torch|scipy|sklearn)$", stderr, re.MULTILINE)


def test_emulated_timings_are_labelled_and_never_a_speed_up(plotted):
    report = (plotted[0] / "report.md").read_text()
    assert re.search(r"\| small \| fp16 \|.*1,234 \(emulated\).*\| 1 of 30 \|", report)
    assert "×" not in report


def test_only_native_formats_get_a_speed_ratio(here):
    selection = write_project(here, ["x", "y"], compare_precisions=["fp32", "tf32", "bf16", "fp16"])
    for precision, training in {
        "fp32": training_record(images_per_s=100),
        "tf32": training_record(images_per_s=110),
        "bf16": training_record(images_per_s=250),
        "fp16": training_record(images_per_s=300, emulated=True),
    }.items():
        run_record(f"small.{precision}", ["x", "y"], training=training).save(
            here / f"metrics/runs/small.{precision}.json"
        )
    report = markdown_report(Results.load(selection))
    assert re.findall(r"[\d.]+×", report) == ["2.50×"]
    assert "tf32 (ran as fp32)" in report


def test_a_reduced_run_says_so_and_how_to_run_it_in_full(here):
    selection = write_project(here, ["x", "y"])
    assert "reduced" not in markdown_report(Results.load(selection)).lower()
    run_record("small", ["x", "y"], reduced=["3 of 70 epochs"]).save(here / "metrics/runs/small.json")
    report = markdown_report(Results.load(selection))
    for phrase in (
        "is reduced from the recipe",
        "3 of 70 epochs",
        "-S preset=full",
        "-S limit=null",
    ):
        assert phrase in report
    assert "make full" not in report
    results = Results.load(selection)
    results.data.params["dataset"] = "data/sources/sample.yaml"
    assert "make full" in markdown_report(results)


@pytest.mark.filterwarnings("error")
def test_two_classes_one_epoch_no_validation_and_no_mistakes(here):
    selection = write_project(here, ["x", "y"], images=2, validated=False)
    training = training_record(epochs=1, validated=False)
    training.history[0].train_loss, training.history[0].lr = None, 0.0
    perfect = score(9 * np.eye(2), np.arange(2), plain_logits=np.ones((2, 2)))
    run_record("small", ["x", "y"], 2, training=training, test=perfect).save(here / "metrics/runs/small.json")
    ProfileRecord(milliseconds={}).save(PROFILE_FILE)
    write_outputs(Results.load(selection))
    report = (here / "metrics/report.md").read_text()
    assert "no validation split" in report
    assert re.search(r"\| 100.00 % \| 34.2 to 100.0 \| 50.00 % \|", report)
    assert not re.search("Top-5|Profile|Numerics", report)


@pytest.mark.filterwarnings("error")
def test_a_thousand_classes_keep_the_reports_small_and_repeatable(here):
    results = Results.load(write_project(here, [f"kind {index}" for index in range(1000)], images=900))
    write_outputs(results)
    first = (here / "metrics/report.html").read_bytes()
    assert len(first) < 1_500_000
    assert len((here / "metrics/report.md").read_text().splitlines()) < 66 + CLASSES_SHOWN
    write_outputs(results)
    assert (here / "metrics/report.html").read_bytes() == first


def test_a_missing_run_is_one_clear_message(here):
    write_project(here, ["x", "y"])
    (here / "metrics/runs/small.json").unlink()
    finished = run_stage(here)
    assert finished.returncode == 1
    assert "error: metrics/runs/small.json not found" in finished.stderr
    assert "Traceback" not in finished.stderr


def test_a_run_from_other_data_is_refused(here):
    selection = write_project(here, ["x", "y"])
    run_record("small", ["x", "y"], images=300).save(here / "metrics/runs/small.json")
    with pytest.raises(HalftoneError, match="another test set"):
        Results.load(selection)
