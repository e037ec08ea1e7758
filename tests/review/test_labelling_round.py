"""A probe's cross-validated score and its review, through the stages."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from halftone.cli import app
from halftone.evaluate.run_record import RunRecord
from halftone.models.out_of_fold import OutOfFold
from tests.data.copies import save, textured
from tests.review.project import commit
from tests.support import run_stages, with_backbone, write_params

pytestmark = pytest.mark.usefixtures("project")
STAGES = ("download", "preprocess", "features", "train@probe", "evaluate@probe", "plot")
# Nothing tells the two reds apart.
TINTS = {"red": (255, 0, 0), "crimson": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


def review(*arguments):
    return CliRunner().invoke(app, ["review", *arguments], catch_exceptions=False).stdout


def test_a_round_of_labelling_is_named_and_judged_on_the_same_photos(tmp_path, tiny_dinov2, monkeypatch):
    monkeypatch.setattr("halftone.report.main.draw_all", lambda results: {})
    monkeypatch.setattr("halftone.evaluate.main.explain_mistakes", lambda *arguments: None)
    truth = {f"{number}.jpg": list(TINTS)[number % 4] for number in range(130)}
    for number, (file, name) in enumerate(truth.items()):
        photo = textured(number).convert("RGB")
        save(Image.blend(photo, Image.new("RGB", photo.size, TINTS[name]), 0.5), tmp_path / "data" / file)
    first, later = list(truth)[:100], list(truth)[100:]
    (tmp_path / "data/labels.csv").write_text("file,label\n" + "".join(f"{f},{truth[f]}\n" for f in first))

    def run(corrections, **rename):
        Path("corrections.csv").write_text(
            "file,label\n" + "".join(f"{f},{name}\n" for f, name in corrections)
        )
        changes = {"data.corrections": "corrections.csv", "data.rename": rename}
        write_params(Path(), params := with_backbone(tiny_dinov2, tmp_path / "data", changes))
        run_stages(params, *STAGES)
        return RunRecord.load(Path("metrics/runs/probe.json")).cv

    before, answers = run([]), OutOfFold.load(Path("models/probe"))
    summary = json.loads(Path("metrics/summary.json").read_text())["probe"]
    assert summary["cv_top1"] == round(np.mean(answers.predictions == answers.labels), 4)
    assert len(answers.ids) == 100 and 0.55 < before.score.value < 0.85
    assert "30 photos have no label yet" in Path("metrics/report.md").read_text()
    commit()

    after = run(
        [("2.jpg", "blue"), *((file, truth[file]) for file in later[:20])], crimson="red", green="lime"
    )
    files = csv.DictReader(Path("metrics/audit/files.csv").read_text().splitlines())
    drawn = sum(row["file"] in later[:20] and row["split"] != "train" for row in files)
    assert len(after.outcomes.correct) == 100 + drawn < 120
    assert "20 photos labelled, 1 relabelled, green renamed to lime, crimson merged into red." in review()
    assert "Cross-validated top-1 on 99 shared images" in review()
    # The merge raises the score by a quarter, and makes the model no better.
    row = json.loads(review("--json"))["probe"]
    assert after.score.value - before.score.value > 0.15 and abs(row["delta"]) < 0.03
    assert (row["scored_on"], row["left_out"]["relabelled"], row["new"]["images"]) == (
        "cross_validation",
        1,
        drawn,
    )
    assert row["verdict"] in ("equivalent", "inconclusive")
