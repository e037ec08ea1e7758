"""A project from a release that split by name keeps its splits."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from halftone.core.params import load_params
from halftone.data.image_list import IMAGE_LIST_FILE, ImageList
from halftone.data.prepare.pins import PINS_FILE, pin_splits, pinned_splits
from tests.data.copies import save, textured
from tests.data.datasets import REPOSITORY, write, write_folders

REPORT, INFO = Path("metrics/data.json"), Path("data/prepared/dataset.json")


def by_name(file):
    """The rule of those releases, at seed 3."""
    draw = int.from_bytes(hashlib.sha256(f"3 {file[:-4]}".encode()).digest()[:6]) / 2**48
    return "test" if draw < 0.2 else "val" if draw >= 0.9 else "train"


def homes(project, key="file"):
    return {row[key]: row["split"] for row in project.rows()}


def make_old(project, photos, **data):
    """The results that such a release left. Returns each id's split."""
    write(PINS_FILE, '{"format_version": 1, "split_seed": 3}')
    project.run(photos, split_seed=3, **data)
    assert homes(project) == {file: by_name(file) for file in homes(project)}
    PINS_FILE.unlink()
    ImageList.of(INFO.parent).save(IMAGE_LIST_FILE)
    for path, version in ((REPORT, 1), (INFO, 2)):
        write(path, json.dumps(json.loads(path.read_text()) | {"format_version": version}))
    return homes(project, "id")


@pytest.mark.parametrize("absent", ["data/prepared", "metrics"])
def test_either_the_results_or_the_prepared_data_pin_the_splits(project, photos, absent):
    write_folders(photos, {"cat": 30, "dog": 30})
    before = make_old(project, photos)
    shutil.rmtree(absent)
    pin_splits(load_params())
    (photos / "cat").rename(photos / "lion")
    write_folders(photos, {"new": 20})
    project.run(photos, split_seed=3)
    assert before.items() <= homes(project, "id").items() and ".png" not in PINS_FILE.read_text()
    assert not pinned_splits(load_params())


def test_the_first_run_pins_what_no_result_lists_and_settings_still_work(project, photos):
    def tested(**data):
        project.run(photos, **{"split_seed": 3} | data)
        return {id for id, split in homes(project, "id").items() if split == "test"}

    write_folders(photos, {"cat": 30, "dog": 30})
    before = make_old(project, photos)
    shutil.rmtree("data/prepared")
    IMAGE_LIST_FILE.unlink()
    pin_splits(load_params())
    usual, table = tested(), PINS_FILE.read_bytes()
    (photos / "cat").rename(photos / "lion")
    assert tested() == usual and homes(project, "id") == before
    assert tested(val_fraction=0.3) == usual < tested(test_fraction=0.4)
    assert tested(split_seed=4) != usual and PINS_FILE.read_bytes() == table


def test_an_old_test_image_stays_and_its_copy_joins_it(project, photos):
    for number in range(20):
        for name, image in (("", textured(number)), ("small-", textured(number).reduce(2))):
            save(image, photos / "ab"[number % 2] / f"{name}{number}.jpg")
    before = make_old(project, photos, copies="exact")
    pin_splits(load_params())
    report = project.run(photos, split_seed=3)
    after = homes(project, "id")
    assert all(after[id] == "test" for id, split in before.items() if split == "test")
    assert report.leaks == 0 and any("left their pinned split" in note for note in report.notes)


def test_new_projects_and_published_records_need_no_table(project, photos):
    write_folders(photos, {"cat": 3, "dog": 3})
    project.run(photos)
    assert not pinned_splits(load_params())
    project.run(REPOSITORY / "data/sources/sample.yaml", 10)
    for path, version in ((REPORT, 1), (INFO, 2)):
        write(path, json.dumps(json.loads(path.read_text()) | {"format_version": version}))
    assert not pinned_splits(load_params())
