"""What counts in a score, and what the reports say of it, through the stages."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from halftone.audit.results import NearDuplicate, Picture, Suspect
from halftone.audit.suspects import find_label_issues
from halftone.core.runs import RunName
from halftone.data.copies import families
from halftone.data.image_list import IMAGE_LIST_FILE, ImageList
from halftone.evaluate.intervals import effective_images, wilson_interval
from halftone.evaluate.run_record import RunRecord
from halftone.models.ood_index import load_ood_index
from halftone.report import data_sections
from halftone.report.documents import markdown_report
from halftone.report.results import Results
from tests.data.copies import frames, save, textured
from tests.report.synthetic import write_project
from tests.support import run_stages, with_backbone

STAGES = ("download", "preprocess", "features", "audit", "train@probe", "evaluate@probe")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr("halftone.report.main.draw_all", lambda results: {})


@pytest.fixture
def probe(tmp_path, tiny_dinov2):
    def run(changes=None, report=True):
        run_stages(with_backbone(tiny_dinov2, tmp_path / "data", changes), *STAGES, *["plot"] * report)
        return RunRecord.load(RunName("probe").scores_dir / "run.json")

    return run


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_resized_copy_of_every_photo_leaves_the_headline_within_its_interval(tmp_path, probe):
    for number in range(80):
        save(textured(number), tmp_path / f"data/{number % 4}/patient-{number}.jpg")
    before = probe(report=False).test
    for number in range(80):
        save(textured(number).reduce(2), tmp_path / f"data/{number % 4}/patient-{number}-small.jpg")
    (tmp_path / "data/patient-loose.jpg").write_bytes((tmp_path / "data/0/patient-0.jpg").read_bytes())
    low, high = wilson_interval(before.top1, before.images)
    record = probe()
    assert low <= record.test.top1 <= high
    assert record.hints[0].startswith(
        f"The test balanced top-1 of {record.test.balanced_top1:.0%} is near chance"
    )

    in_git = [*Path("metrics").glob("*.json"), Path("metrics/report.md"), *Path("metrics/runs").iterdir()]
    assert len(in_git) == 5 and not any("patient" in path.read_text() for path in in_git)
    assert "patient-loose.jpg" in Path("metrics/report.html").read_text()
    assert probe({"data.copies": "exact"}, report=False).test.top1 > high


def test_twelve_clips_with_arbitrary_labels_score_near_chance(tmp_path, probe):
    for clip in range(12):
        for number, frame in enumerate(frames(textured(clip), 40)[:10]):
            save(frame, tmp_path / f"data/{clip % 3}/{clip}-{number}.jpg")
    assert probe({"data.copies": "exact"}, report=False).test.top1 > 0.8
    scores = [probe({"data.split_seed": seed}, report=seed == 2).test.top1 for seed in range(3)]
    assert np.mean(scores) < 0.55
    assert "groups of related images or copies, so the 95 % interval" in Path("metrics/report.md").read_text()


def test_copies_that_only_the_audit_finds_count_nowhere(tmp_path, probe, monkeypatch):
    monkeypatch.setattr(families, "find_families", lambda digests, picture: [*map(digests.index, digests)])
    for number in range(60):
        save(textured(number), tmp_path / f"data/{number % 2}/{number}.png")
        if number < 30:
            save(textured(number), tmp_path / f"data/{number % 2}/{number}.jpg")
    record = probe({"audit.enabled": True, "data.val_fraction": 0.2})
    files, order = rows_of("metrics/audit/files.csv"), ["train", "val", "test"]
    first = {}
    for row in files:
        first.setdefault(Path(row["file"]).stem, row["split"])
    clean = [row for row in files if row["split"] == first[Path(row["file"]).stem] != "train"]
    counts = {split: sum(row["split"] == split for row in clean) for split in order[1:]}
    assert all(count < sum(row["split"] == split for row in files) for split, count in counts.items())
    assert [row["file"] for row in rows_of("data/scores/probe/predictions.csv")] == [r["file"] for r in clean]
    assert record.test.images == len(ImageList.load(IMAGE_LIST_FILE).images("test")) == counts["test"]
    assert len(load_ood_index(Path("models/probe")).usual.rising) == counts["val"]
    kept = record.training.history[record.training.kept_epoch - 1]
    assert kept.val_top1 == pytest.approx(record.val["top1"], abs=1e-5)
    copied = {
        row[key] for row in rows_of("metrics/audit/near_duplicates.csv") for key in ("file_a", "file_b")
    }
    assert len(record.cv.outcomes.correct) == len(files) - len(copied) < 40
    assert "that the audit found to be copies" in Path("metrics/report.md").read_text()


@pytest.mark.parametrize("fresh", [0, 6])
def test_a_published_split_stays_with_the_clean_score_beside_it(tmp_path, probe, fresh):
    for number in range(30):
        save(textured(number), tmp_path / f"data/train/{number % 3}/{number}.jpg")
    for number in (0, 1, 3, 4):
        save(textured(number).reduce(2), tmp_path / f"data/test/{number % 3}/copy-{number}.jpg")
    for number in range(fresh):
        save(textured(100 + number), tmp_path / f"data/test/{number % 2}/new-{number}.jpg")
    assert probe().test.images == 4 + fresh
    report, summary = (
        Path("metrics/report.md").read_text(),
        json.loads(Path("metrics/summary.json").read_text()),
    )
    assert "Without leaks" in report and "(2 of 3 classes)" in report and "No score covers 2:" in report
    right = [
        r["label"] == r["predicted"]
        for r in rows_of("data/scores/probe/predictions.csv")
        if "new" in r["file"]
    ]
    assert summary["probe"].get("top1_without_leaks") == (round(np.mean(right), 4) if fresh else None)
    assert ("Every test image has a copy" in report) == ("no image left" in report) == (not fresh)


def test_the_headline_is_of_the_best_variant_on_validation():
    selection = write_project(Path(), ["a", "b", "c"], ("steady", "lucky"))
    for name, top1 in (("steady", 0.9), ("lucky", 0.8)):
        record = RunRecord.load(RunName(name).record_file)
        record.model_copy(update={"val": {"top1": top1}}).save(RunName(name).record_file)
    results = Results.load(selection)
    assert results.variants["lucky"].top1 > (steady := results.variants["steady"].top1)
    assert f"steady, the best on validation: {100 * steady:.2f} %" in markdown_report(results)


def test_rows_to_paste_touch_no_test_image_and_a_grouped_split_says_so():
    results = Results.load(write_project(Path(), ["a", "b"]))
    train, test = (Picture(file=f"{name}.jpg", split=name, row=0, labels=["a"]) for name in ("train", "test"))
    results.audit.suspects = [Suspect(picture=one, suggested=["b"], score=1) for one in (test, train)]
    results.audit.duplicates = [NearDuplicate(first=one, second=test, similarity=1) for one in (test, train)]
    assert data_sections.relabelling_rows(results).split() == ["file,label", "train.jpg,b"]
    assert data_sections.dropping_rows(results).split() == ["file,label", "train.jpg,"]
    results.data.groups, results.data.cut = 38, ["val", "test"]
    assert "The split is grouped: each of the 38 groups" in markdown_report(results)


@pytest.mark.parametrize("sizes", [[20] * 8, [1] * 30 + [10] * 6 + [40], [2] * 60])
def test_an_interval_over_groups_holds_the_truth(sizes):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)

    def coverage(known):
        draws = (random.random(len(groups)) < random.beta(0.7, 0.3, len(sizes))[groups] for _ in range(400))
        ends = [wilson_interval(correct.mean(), effective_images(correct, known)) for correct in draws]
        return np.mean([low <= 0.7 <= high for low, high in ends])

    assert coverage(None) < 0.92 < coverage(groups.tolist())


def test_a_classs_only_photo_is_no_suspect_and_a_wrong_label_is():
    labels = np.array([0, 1] * 30 + [2])
    features = (
        np.random.default_rng(0).normal(size=(61, 8)).astype(np.float32) + 4 * np.eye(8, dtype="f4")[labels]
    )
    labels[0] = 1
    for given in (labels, np.eye(3, dtype=bool)[labels]):
        scores = find_label_issues(features, given, 3, 61, np.arange(61)).scores
        assert scores.argmax() == 0 and scores[60] <= 0


def test_a_groups_images_do_not_vouch_for_each_other_in_the_audit(tmp_path, tiny_dinov2, monkeypatch):
    from halftone.audit import findings

    given = []
    monkeypatch.setattr(
        findings, "find_label_issues", lambda *own: given.append(own[-1]) or find_label_issues(*own)
    )
    rows = ["file,label,patient"]
    for number in range(36):
        save(textured(number), tmp_path / f"data/{number}.jpg")
        rows.append(f"{number}.jpg,{'ab'[number % 2]},p{number // 3}")
    (tmp_path / "data/labels.csv").write_text("\n".join(rows))
    changes = {"audit.enabled": True, "data.group_column": "patient", "data.label_column": "label"}
    run_stages(with_backbone(tiny_dinov2, tmp_path / "data", changes), *STAGES[:4])
    patients = [int(Path(row["file"]).stem) // 3 for row in rows_of("metrics/audit/files.csv")]
    assert len(set(zip(patients, given[0], strict=True))) == len(set(given[0])) == 12
