"""A probe's cross-validated score and its review, through the stages."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import average_precision_score
from typer.testing import CliRunner

from halftone.cli import app
from halftone.data.data_report import DATA_REPORT_FILE, DataReport
from halftone.data.image_list import IMAGE_LIST_FILE, ImageList
from halftone.data.packed import SPLITS, names_of
from halftone.evaluate.learning_curve import cross_validation
from halftone.evaluate.run_record import RunRecord
from halftone.evaluate.scores import score
from halftone.metrics import headline_parts
from halftone.models.out_of_fold import OutOfFold, TrainingSizes
from halftone.task import Task
from tests.data.copies import save, textured
from tests.report.synthetic import run_record, training_record
from tests.review.project import commit, git, set_params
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


def made_up_probe(classes, labels, logits, cut=("val", "test"), cross_validated=True):
    """With these out-of-fold answers. The last fifth of the images are the test split."""
    set_params(variants=["small"])
    task, rows = Task.of_labels(labels), np.arange(len(labels))
    ids, splits = (rows.astype(np.uint64) + 1) << np.uint64(40), 2 * (rows >= 0.8 * len(rows))
    curve, sizes = headline_parts(labels, logits)[:, None], TrainingSizes(whole=800, curve=[700])
    answers = OutOfFold(ids, splits, rows, labels, task.decide(logits), logits, curve, sizes)
    test = score(logits[splits == 2], labels[splits == 2], thresholds=task.default_thresholds(len(classes)))
    test.keep_for_review("loss", logits[splits == 2])
    training = training_record().model_copy(update={"head_decays": [1.0], "metric": "loss"})
    cv = cross_validation(answers, "loss") if cross_validated else None
    record = run_record("small", classes, test=test, cv=cv, training=training, data_digest=str(classes))
    record.save(Path("metrics/runs/small.json"))
    images = {
        name: [(f"{ids[row]:016x}", names_of(labels[row], classes)) for row in rows[splits == number]]
        for number, name in enumerate(SPLITS)
    }
    ImageList.pack(str(classes), images, None).save(IMAGE_LIST_FILE)
    DataReport.load(DATA_REPORT_FILE).model_copy(update={"cut": list(cut)}).save(DATA_REPORT_FILE)


def verdict():
    row = json.loads(review("--json"))["small"]
    return row["scored_on"], row["paired"], row["verdict"]


def test_a_gain_on_training_images_hides_no_loss_on_the_datas_own_test_split():
    labels, rows = np.arange(1000) % 2, np.arange(1000)
    made_up_probe(["a", "b"], labels, np.eye(2)[labels ^ (rows < 150)])
    commit()
    better_but_on_test = np.eye(2)[labels ^ (rows >= 970)]
    made_up_probe(["a", "b"], labels, better_but_on_test)
    assert verdict() == ("cross_validation", 1000, "better")
    made_up_probe(["a", "b"], labels, better_but_on_test, cut=["val"])
    assert verdict() == ("test", 200, "worse")
    made_up_probe(["a", "b"], labels, better_but_on_test, cross_validated=False)
    assert verdict() == ("test", 200, "worse")


def test_with_several_labels_a_renamed_one_is_compared_and_a_merged_one_is_not():
    random = np.random.default_rng(0)
    flags = random.random((500, 4)) < 0.3
    logits = random.normal(size=flags.shape) + 2 * flags - 1
    made_up_probe(["a", "b", "c", "d"], flags, logits)
    commit()
    # d joins c and is now found perfectly, and a becomes z, which sorts last.
    merged = np.column_stack([flags[:, 1], flags[:, 2] | flags[:, 3], flags[:, 0]])
    made_up_probe(["b", "c", "z"], merged, np.column_stack([logits[:, 1], merged[:, 1] - 0.5, logits[:, 0]]))
    row = json.loads(review("--json"))["small"]
    assert (row["metric"], row["paired"], row["delta"]) == ("map", 500, 0)
    assert row["scores"][0] == pytest.approx(average_precision_score(flags[:, :2], logits[:, :2]))
    assert "a renamed to z, d merged into c." in review()


def test_the_first_labels_are_named_though_there_is_nothing_to_compare():
    git("rm", "-r", "--quiet", "metrics")
    commit()
    assert "+2,020 labelled photos, new classes cat," in review("HEAD", "HEAD~1")
