"""`halftone add`"""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from halftone.core.errors import HalftoneError
from halftone.data.data_report import DATA_REPORT_FILE, DataReport
from halftone.project.scaffold.add import add_photos
from halftone.project.scaffold.create import create_project
from tests.project.pipeline.driving import change, commit
from tests.support import TINY, prepare, run, small, write_params


def photo(path, seed):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (12, 12, 3), dtype=np.uint8)).save(path)
    return path


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dataset(*patterns, table=None, **data):
    """Twelve photos of two classes for each pattern. Returns a function that lists what `preprocess` uses."""
    rows = []
    for number in range(12 * len(patterns)):
        label = ("glass", "paper")[number % 2]
        name = patterns[number // 12].format(label=label, number=number)
        file = photo(f"set/{name}", number)
        rows.append(table and table[1].format(name=file.name, label=label, n=number))
    if table:
        Path("set/labels.csv").write_text("\n".join([table[0], *rows]))
    params = small({"dataset": "set", "limit": None} | {f"data.{key}": value for key, value in data.items()})
    write_params(Path(), params)

    def in_use():
        prepare(Path(), params)
        with Path("metrics/audit/files.csv").open(encoding="utf-8-sig") as file:
            return {row["file"]: (row["label"], row["split"]) for row in csv.DictReader(file)}

    return in_use


def files():
    return {path: path.read_bytes() for path in Path("set").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("patterns", "label", "place"),
    [
        (["{label}/{number}.png"], "GLASS ", "glass"),
        (["all/{label}/{number}.png"], "metal", "all/metal"),
        (["train/{label}/{number}.png", "test/{label}/{number}.png"], "paper", "train/paper"),
        (["{label}/train/{number}.png", "{label}/test/{number}.png"], "metal", "metal/train"),
        (["{label}/{number}.png"], "../tin/can", "halftone-added/%2E.%2Ftin%2Fcan"),
    ],
)
def test_a_photo_goes_to_its_class_among_the_training_images(patterns, label, place):
    in_use = dataset(*patterns)
    added = add_photos([photo("new/a.png", 100)], label)
    assert added.copies == [Path(f"set/{place}/a.png")]
    expected = "glass" if label == "GLASS " else label
    assert added.new_classes == [expected] * (expected not in ("glass", "paper"))
    found, split = in_use()[f"{place}/a.png"]
    assert found == expected and (split != "test" or len(patterns) == 1)


def test_no_photo_is_overwritten_or_added_twice():
    dataset("{label}/{number}.png")
    before = files()
    (
        photo("new/0.png", 100),
        photo("new/inner/0.PNG", 101),
        photo("new/twin.png", 100),
        photo("new/old.png", 3),
    )
    Path("new/notes.txt").write_text("no photo")
    added = add_photos([Path("new")], "glass")
    assert added.repeats == {Path("new/old.png"): "paper/3.png", Path("new/twin.png"): "new/0.png"}
    assert before.items() <= files().items() and len(set(files().values())) == len(files()) == 14
    assert add_photos([Path("new")], "glass").copies == []


@pytest.mark.parametrize("table", [None, ("file,label", "{name},{label}")])
def test_photos_without_a_label_are_no_class_until_they_get_one(table):
    in_use = dataset("images/{number}.png" if table else "{label}/{number}.png", table=table)
    before = in_use()
    for number in range(5):
        photo(f"new/{number}.png", 100 + number)
    first, *others = add_photos([Path("new")], "Unlabeled" if table else None).copies
    assert first.parent == Path("set/unlabelled") and in_use() == before
    (moved,) = add_photos([first], "paper").copies
    assert sorted(Path("set/unlabelled").iterdir()) == sorted(others)
    assert in_use()[moved.relative_to("set").as_posix()][0] == "paper"


@pytest.mark.parametrize("pattern", ["{number}.png", "May/{number}.png"])
def test_photos_join_a_flat_folder_without_making_it_a_class(pattern):
    in_use = dataset(pattern)
    assert len(add_photos([photo("new/a.png", 100), photo("new/b.png", 101)]).copies) == 2
    assert add_photos([Path("new/a.png")], "glass").copies == [Path("set/halftone-added/glass/a.png")]
    assert list(in_use()) == ["halftone-added/glass/a.png"]
    assert DataReport.load(DATA_REPORT_FILE).unlabelled == 13


def test_a_table_is_left_alone_and_groups_and_several_labels_hold():
    table = ("file,label,patient", "{name},{label},p{n}")
    in_use = dataset("images/{number}.png", table=table, group_column="patient", task="multi_label")
    before, splits = files(), in_use()
    with pytest.raises(HalftoneError, match="--group"):
        add_photos([photo("new/a.png", 100)], "glass")
    for number in range(12):
        add_photos([photo(f"new/x{number}.png", 100 + number)], "glass; Paper", f"p{number}")
    assert before.items() <= files().items() and len({split for _, split in splits.values()}) > 1
    now = in_use()
    for number in range(12):
        own = now[f"halftone-added/glass;paper/p{number}/x{number}.png"]
        assert own == ("glass;paper", now[f"images/{number}.png"][1])


def test_a_refused_add_leaves_the_data_as_it_was():
    dataset("{label}/{number}.png", exclude=["*_thumb.png"])
    before = sorted(Path("set").rglob("*"))
    Path("notes.txt").write_text("no photo")
    for path, label, cause in (
        (Path("nowhere"), "glass", "does not exist"),
        (Path("notes.txt"), "glass", "is no image"),
        (photo("new/a.png", 100), " ", "--label is empty"),
        (photo("new/a_thumb.png", 101), "metal", "would not be read as you labelled them"),
    ):
        with pytest.raises(HalftoneError, match=cause):
            add_photos([path], label)
    assert sorted(Path("set").rglob("*")) == before
    write_params(Path(), small({"dataset": shutil.make_archive("set", "zip", "set")}))
    with pytest.raises(HalftoneError, match="Unpack it"):
        add_photos([Path("new/a.png")], "glass")


@pytest.mark.slow
@pytest.mark.long
def test_added_photos_outlive_an_applied_experiment(tmp_path, photos):
    create_project(project := tmp_path / "project", photos)
    change(project, {"recipes": {"tiny": TINY}, "variants": ["tiny"], "audit.enabled": False})
    commit(project)
    run(project, "dvc", "exp", "save", "--name", "earlier", "--force", "data/photos.dvc")
    content = photo("card/a.png", 100).read_bytes()
    assert "Commit data/photos.dvc" in run(project, "halftone", "add", "../card", "--label", "=RED").stdout
    commit(project)
    shutil.rmtree("card")
    run(project, "dvc", "exp", "apply", "earlier", check=False)
    assert not (added := project / "data/photos/train/=red/a.png").exists()
    run(project, "git", "restore", "data/photos.dvc")
    run(project, "dvc", "checkout", "data/photos.dvc")
    assert added.read_bytes() == content
