"""Near-duplicates, on made-up features and on real photos with planted copies."""

import csv
import sys
import tarfile
from pathlib import Path

import faiss
import numpy as np
import pytest
from PIL import Image

from benchmarks.synthetic import synthetic_features
from halftone.audit import duplicates
from halftone.audit.duplicates import likely_copies
from halftone.data.copies.alignment import are_copies
from tests.data.copies import ALTERATIONS, plant_copies
from tests.support import ROOT, run, run_stages, small


def alike_features(images):
    """All share most of their direction, as photos on one background do."""
    random = np.random.default_rng(0)
    shared = 20 + 5 * random.normal(size=(images, 3)) @ random.normal(size=(3, 400))
    return (shared + random.normal(size=(images, 400))).astype(np.float32), random


def test_copies_stand_out_whatever_the_size_of_the_blocks(monkeypatch):
    features, random = alike_features(600)
    features[590:] = features[:10] + random.normal(size=(10, 400)) * np.linspace(0.1, 0.7, 10)[:, None]
    ids = np.arange(600)
    ids[[100, 200]] = 50
    pairs = likely_copies(features, ids)
    assert [pair[:2] for pair in pairs[:3]] == [(50, 100), (50, 200), (0, 590)]
    assert {pair[:2] for pair in pairs[2:12]} == {(row, 590 + row) for row in range(10)} and len(pairs) < 30
    monkeypatch.setattr(duplicates, "ROWS_AT_A_TIME", 7)
    assert [pair[:2] for pair in likely_copies(features, ids)] == [pair[:2] for pair in pairs]


def test_the_index_finds_what_the_exact_search_finds_with_any_number_of_threads(monkeypatch):
    features, _, planted = synthetic_features(4000, width=250, copies=0.05)
    exact = {pair[:2] for pair in likely_copies(features, np.arange(4000))}
    monkeypatch.setattr(duplicates, "EXACT_UP_TO", 0)
    monkeypatch.setattr(duplicates, "CELLS_VISITED", 12)  # a tenth of the cells
    found, usual = [], faiss.omp_get_max_threads()
    for threads in (2, 1):
        faiss.omp_set_num_threads(threads)
        found.append({pair[:2] for pair in likely_copies(features, np.arange(4000))})
    faiss.omp_set_num_threads(usual)
    assert found[0] == found[1] and len(exact & planted) >= 190
    assert len(found[0] & exact & planted) >= 0.98 * len(exact & planted) and len(found[0]) < 1.2 * len(exact)


def test_the_audit_imports_no_torch():
    code = "import sys, halftone.audit.main, halftone.audit.findings; print('torch' in sys.modules)"
    assert run(ROOT, sys.executable, "-c", code).stdout.strip() == "False"


def test_a_long_burst_is_found_although_its_shots_are_each_others_neighbours():
    features, random = alike_features(600)
    features[:20] = features[0] + 0.05 * random.normal(size=(20, 400))
    closest = [pair for pair in likely_copies(features, np.arange(600)) if pair.similarity > 0.8]
    assert {row for pair in closest for row in pair[:2]} == set(range(20))


@pytest.mark.parametrize("images", [2, 3, 30])
def test_few_or_equal_images_are_no_trouble(images):
    assert likely_copies(np.ones((images, 8), np.float32), np.arange(images)) == []
    assert len(likely_copies(np.ones((images, 8), np.float32), np.zeros(images))) == images - 1


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_pixels_tell_a_copy_from_another_picture_of_the_same_kind(alteration):
    def picture(seed):
        texture = np.random.default_rng(seed).integers(0, 256, (15, 22, 3), np.uint8)
        canvas = Image.new("RGB", (300, 200), "white")
        canvas.paste(Image.fromarray(texture).resize((220, 150), Image.Resampling.BICUBIC), (40, 25))
        return canvas

    copy = ALTERATIONS[alteration](picture(0))
    assert are_copies(picture(0), copy) and are_copies(copy, picture(0))
    assert not are_copies(picture(1), copy)


@pytest.mark.slow
@pytest.mark.long
def test_planted_copies_of_leaves_are_listed_and_the_rest_are_not(tmp_path, monkeypatch, real_data):
    with tarfile.open(real_data / "coffee-leaves.tgz") as archive:
        leaves = [member for member in archive if member.name.endswith(".jpg")][::12]
        for number, leaf in enumerate(leaves):
            (folder := tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.jpg").write_bytes(archive.extractfile(leaf).read())
    planted = plant_copies(sorted((tmp_path / "data").rglob("*.jpg")), 21)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    changes = {"dataset": str(tmp_path / "data"), "limit": None, "precision": "bf16", "audit.enabled": True}
    run_stages(small(changes), "download", "preprocess", "features", "audit")
    with Path("metrics/audit/near_duplicates.csv").open() as file:
        listed = [
            {tmp_path / "data" / row[key] for key in ("file_a", "file_b")} for row in csv.DictReader(file)
        ]
    assert sum({copy, original} in listed for copy, original in planted.items()) >= 19 and len(listed) <= 26
