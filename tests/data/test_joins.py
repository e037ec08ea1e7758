"""Labels, splits and groups may lie in different tables."""

import pytest

from halftone.core.errors import HalftoneError
from tests.data.datasets import write_pictures
from tests.data.test_layouts import follow, lines

NAMES = [f"{n:06}.jpg" for n in range(1, 31)]
LABELS = {name: str(2 * (n % 2) - 1) for n, name in enumerate(NAMES)}
PARTITION = {name: (n >= 20) + (n >= 24) for n, name in enumerate(NAMES)}
SPLITS = {name: ("train", "val", "test")[number] for name, number in PARTITION.items()}
SENDERS = {name: f"s{n // 3}" for n, name in enumerate(NAMES)}


@pytest.fixture
def faces(photos):
    write_pictures(photos, NAMES)
    lines(photos, "list_attr.csv", [("image_id", "Smiling"), *LABELS.items()])
    return photos


def lists(*header):
    return {
        f"{split}.csv": [*header, *((n, LABELS[n])[: len(header) + 1] for n in NAMES if SPLITS[n] == split)]
        for split in ("train", "val", "test")
    }


SECOND_TABLES = {
    "numbers": {"list_eval_partition.csv": [("image_id", "partition"), *reversed(PARTITION.items())]},
    "a total below": {"a.csv": [("image_id", "partition"), *PARTITION.items(), ("Total", 16)]},
    "no header": {"list_eval_partition.txt": [(f"{name} {number}",) for name, number in PARTITION.items()]},
    "as saved": {
        "a.csv": [("Splits",), (), ("SET", "Photo"), *((s.title(), int(n[:6])) for n, s in SPLITS.items())]
    },
    "lists": lists(),
    "lists that repeat the labels": lists(("image_id", "Smiling")),
}


@pytest.mark.parametrize("form", SECOND_TABLES)
@pytest.mark.parametrize("data", [{}, {"labels_file": "list_attr.csv"}], ids=["found", "named"])
def test_the_published_split_in_another_table_is_used(project, faces, form, data):
    for name, rows in SECOND_TABLES[form].items():
        lines(faces, name, rows)
    project.run(faces, **data)
    found = [(row["file"], row["label"], row["split"]) for row in project.rows()]
    assert sorted(found) == [(name, LABELS[name], SPLITS[name]) for name in NAMES]


@pytest.mark.parametrize("data", [{}, {"layout": [{"table": "list_attr.csv", "label_column": "Smiling"}]}])
def test_groups_in_another_table_stay_together(project, faces, data):
    lines(faces, "senders.csv", [("photo", "sender"), *reversed(SENDERS.items())])
    assert project.run(faces, group_column="Sender", **data).classes == ["-1", "1"]
    assert len({(SENDERS[row["file"]], row["split"]) for row in project.rows()}) == 10
    with pytest.raises(HalftoneError, match=r"data\.group_column: .*did you mean 'sender'"):
        project.run(faces, group_column="sendr", **data)


def test_labels_could_be_in_either_table_and_the_advice_keeps_the_join(project, faces):
    lines(faces, "a.csv", [("file", "light"), *((name, "ab"[n // 2 % 2]) for n, name in enumerate(NAMES))])
    lines(faces, "b.csv", [("file", "split"), *SPLITS.items()])
    report = follow(project, faces, "'light', 'Smiling'", "'Smiling'")
    assert (report.classes, report.images) == (["-1", "1"], {"train": 20, "val": 4, "test": 6})


def test_splits_that_contradict_each_other_or_are_unclear_stop(project, faces):
    lines(faces, "a.csv", [("file", "split"), *((name, number + 1) for name, number in PARTITION.items())])
    assert sum(follow(project, faces, "'split' of a.csv seems to give splits", "cut").images.values()) == 30
    lines(faces, "a.csv", [("file", "split"), *(PARTITION | {NAMES[0]: "n/a"}).items()])
    with pytest.raises(HalftoneError, match=r"a\.csv line 2: 'n/a' in column 'split'"):
        project.run(faces)
    lines(faces, "a.csv", [("file", "split"), *SPLITS.items()])
    lines(faces, "b.csv", [("file", "split"), *(SPLITS | {NAMES[0]: "test"}).items()])
    with pytest.raises(
        HalftoneError, match=r"000001\.jpg has the split 'train' by a\.csv .* 'test' by b\.csv"
    ):
        project.run(faces)


def test_split_lists_hold_when_the_folders_are_chosen(project, photos):
    write_pictures(photos, [f"{LABELS[name]}/{name}" for name in NAMES])
    for name, rows in lists().items():
        lines(photos, name, rows)
    assert project.run(photos, labels_from="folders").images == {"train": 20, "val": 4, "test": 6}


@pytest.mark.parametrize("in_folders", [False, True])
def test_a_column_of_senders_is_named_with_the_share_of_test_images_that_it_leaks(
    project, photos, in_folders
):
    senders = {name: f"s{n % 10}" if n < 28 else f"new{n}" for n, name in enumerate(NAMES)}
    write_pictures(photos, [f"{LABELS[name]}/" * in_folders + name for name in NAMES])
    rows = [(name, senders[name], 30 + n % 4, LABELS[name], SPLITS[name]) for n, name in enumerate(NAMES)]
    header = ("file", "sender_id", "patient_age", "label", "split")
    lines(photos, "a.csv", [header, *rows])
    said = project.run(photos, labels_from="folders" if in_folders else "auto").model_dump_json()
    assert "'sender_id' looks like a group of related images: 4 of 6 test images (67 %)" in said
    assert "patient_age" not in said
