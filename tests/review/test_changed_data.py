import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from halftone.cli import app
from halftone.data.image_list import IMAGE_LIST_FILE, ImageList
from halftone.evaluate.run_record import RunRecord
from tests.report.synthetic import run_record
from tests.review.project import commit, git, set_params
from tests.support import ROOT, run_stages, small, write_params

pytestmark = pytest.mark.usefixtures("project")
PREPARE, TRAIN = ("download", "preprocess"), ("train@tiny", "evaluate@tiny")


def review(*arguments):
    return CliRunner().invoke(app, ["review", *arguments], catch_exceptions=False)


def test_a_week_of_new_photos_is_paired_by_image(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("halftone.report.main.draw_all", lambda results: {})
    data = shutil.copytree(photos, tmp_path / "photos")
    write_params(
        Path(), params := small({"dataset": str(data), "limit": None, "epochs": 8, "data.val_fraction": 0})
    )
    run_stages(params, *PREPARE, *TRAIN, "plot")
    commit()
    for number in range(12):
        (folder := data / ("train" if number < 9 else "test") / "!wood").mkdir(exist_ok=True)
        Image.new("RGB", (80, 80), (200, 180 + number, 0)).save(folder / f"{number}.png")
    (data / "test/=red/1.png").rename(data / "test/=red/renamed.png")
    run_stages(params, *PREPARE)
    stale = review("--fail-on", "stale")
    assert stale.exit_code == 1 and "the data has changed since it was trained" in stale.stdout
    run_stages(params, *TRAIN, "plot")
    done = review("--json", "--fail-on", "worse", "--fail-on", "stale")
    row = json.loads(done.stdout)["tiny"]
    assert (done.exit_code, row["paired"], row["metric"], row["new"]["images"]) == (0, 15, "top1", 3)
    assert "+12 photos, new class !wood." in review().stdout and "No parameter changed" not in review().stdout

    (data / "train/=red/2.png").unlink()
    (data / "test/=red/2.png").rename(data / "test/blue $x$/was red.png")
    (data / "test/=red/4.png").rename(data / "train/=red/moved.png")
    shutil.copy(data / "test/blue $x$/1.png", data / "train/blue $x$/leak.png")
    run_stages(params, *PREPARE, *TRAIN, "plot")
    row, shown = json.loads(review("--json").stdout)["tiny"], review().stdout
    assert (row["paired"], row["left_out"]) == (12, {"relabelled": 1, "trained_on": 1})
    assert "+13 photos, −1, 1 relabelled, 1 moved to another split, new class !wood." in shown
    assert (
        "leaves out 1 relabelled test image" in shown and "1 test image that one revision trained on" in shown
    )


def results(ids, classes, skill, groups=None, train=()):
    """One variant on test images with these numbers, whose labels go round the classes."""
    set_params(variants=["small"])
    digest = str(ids)
    record = run_record("small", classes, len(ids), skill, luck=len(ids), data_digest=digest)
    record.save(Path("metrics/runs/small.json"))
    test, train = (
        [
            (f"{id * 0x9E3779B97F4A7C15 % 2**64:016x}", [classes[row % len(classes)]])
            for row, id in enumerate(own)
        ]
        for own in (ids, train)
    )
    ImageList.pack(digest, {"train": train, "val": [], "test": test}, groups).save(IMAGE_LIST_FILE)
    return dict(zip(ids, record.test.outcomes.correct, strict=True))


def test_rows_and_class_numbers_may_all_differ_and_groups_widen_the_interval():
    before = results(range(600), ["a", "b"], 1)
    commit()
    after = results(ids := range(799, 199, -1), ["b", "a"], 1.5)
    row = json.loads(review("--json").stdout)["small"]
    assert (row["paired"], row["new"]["top1"]) == (400, np.mean([after[id] for id in range(600, 800)]))
    assert row["delta"] == pytest.approx(np.mean([int(after[id]) - before[id] for id in range(200, 600)]))
    results(ids, ["b", "a"], 1.5, groups=[int(after[id]) - before.get(id, 0) + 1 for id in ids])
    assert json.loads(review("--json").stdout)["small"]["low"] < row["low"] - 0.2
    assert "400 shared images in 3 groups" in review().stdout


def test_an_image_whose_copy_one_side_trained_on_counts_on_neither():
    results(range(100), ["a", "b"], 1, train=range(100, 120))
    commit()
    # The first ten had copies in train, which have now joined them.
    results(range(110), ["a", "b"], 1, groups=[*range(100), *range(10)], train=range(110, 120))
    for sides, left_out in (("HEAD workspace", 20), ("workspace HEAD", 10)):
        row = json.loads(review(*sides.split(), "--json").stdout)["small"]
        assert (row["paired"], row["left_out"]["trained_on"]) == (90, left_out)


def test_records_stay_small_at_100_000_test_images():
    results(range(100_000), list("abcdefghij"), 2)
    assert (
        IMAGE_LIST_FILE.stat().st_size < 620_000 and Path("metrics/runs/small.json").stat().st_size < 80_000
    )


def test_the_first_releases_records_are_paired_by_row():
    shutil.copy(ROOT / "tests/formats/v1/run.json", path := Path("metrics/runs/tiny.json"))
    set_params(variants=["tiny"])
    commit()
    assert json.loads(review("--json").stdout)["tiny"]["verdict"] == "equivalent"
    record = RunRecord.load(path)
    record.training.metric, record.test.loss = "loss", 1.0
    record.save(path)
    row = json.loads(review("--json").stdout)["tiny"]
    assert (row["paired"], row["metric"], row["verdict"]) == (record.test.images, "top1", "inconclusive")
    # A probe's head is kept by the loss, and its verdict is not.
    assert "would follow" not in review().stdout
    set_params(training={"metric": "loss"})
    assert "would follow loss, but HEAD did not record it" in review().stdout


def test_a_first_pull_request_has_nothing_to_compare_and_passes():
    git("rm", "-r", "--quiet", "metrics")
    commit()
    done = review("HEAD", "HEAD~1", "--fail-on", "worse")
    assert done.exit_code == 0 and "HEAD has no results, so there is nothing to compare" in done.stdout
