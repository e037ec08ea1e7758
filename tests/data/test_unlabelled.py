"""Images that nobody has labelled are no class, and uncertain cells are no answer."""

from pathlib import Path

import pytest

from halftone.core.errors import HalftoneError
from tests.data.datasets import write, write_folders, write_pictures
from tests.data.test_layouts import lines


@pytest.mark.parametrize(
    ("classes", "untagged"),
    [
        ("{}", "no_label"),
        ("{}", "Not Labeled/day 1"),
        ("train/{}", "train/Unlabeled"),
        ("train/{}", "unlabelled"),
        ("export/{}", "unlabelled"),
        ("labelled/{}", "untagged"),
    ],
)
def test_a_folder_of_untagged_images_is_counted_and_no_class(project, photos, classes, untagged):
    write_folders(photos, {classes.format("ant"): 4, classes.format("bee"): 4, untagged: 9})
    report = project.run(photos)
    assert (report.classes, sum(report.images.values())) == (["ant", "bee"], 8)
    assert (report.unlabelled, report.ignored_files) == (9, 0)
    assert project.run(photos, layout=[{"images": classes.format("")}]).classes == ["ant", "bee"]


def test_no_label_may_be_a_class_of_bottles(project, photos):
    write_folders(photos, {"good": 4, "crooked_label": 4, "no_label": 4})
    with pytest.raises(HalftoneError, match=r"'no_label' could be a class.*data\.unlabelled"):
        project.run(photos)
    assert project.run(photos, unlabelled=[]).classes == ["crooked_label", "good", "no_label"]
    assert project.run(photos, unlabelled="No_Label").classes == ["crooked_label", "good"]


def test_untagged_rows_are_counted_however_many_and_a_correction_can_label_one(project, photos):
    cells = ["ant", "bee"] * 3 + ["", "Unlabeled", "no label", "?", "#N/A"] * 2
    write_pictures(photos, [*(f"unsorted/{n}.png" for n in range(16)), "unlabelled/new.png"])
    lines(photos, "a.csv", [("file", "label"), *((f"{n}.png", cell) for n, cell in enumerate(cells))])
    report = project.run(photos)
    assert (report.classes, report.unlabelled, report.files_without_rows) == (["ant", "bee"], 11, 0)
    fixes = write(Path("fixes.csv"), "file,label\nunlabelled/new.png,bee\nunsorted/6.png,ant\n")
    assert project.run(photos, corrections=str(fixes)).unlabelled == 9
    assert project.listed().items() >= {"unlabelled/new.png": ["bee"], "unsorted/6.png": ["ant"]}.items()


KINDS = ("mold", "rust", "scab")
TAGS = {f"{n}.png": [kind for bit, kind in enumerate(KINDS) if n >> bit & 1] for n in range(24)}


def flag_table(photos, yes, no, first_rows=()):
    write_pictures(photos, TAGS)
    rows = [[yes if kind in tags else no for kind in KINDS] for tags in TAGS.values()]
    rows[: len(first_rows)] = first_rows
    lines(photos, "a.csv", [("file", *KINDS), *((name, *row) for name, row in zip(TAGS, rows, strict=True))])


@pytest.mark.parametrize(("yes", "no"), [(1, -1), ("1.0", "-1.0"), (1, ""), ("X", ""), ("Yes", "no")])
def test_flags_in_any_spelling_are_several_labels(project, photos, yes, no):
    flag_table(photos, yes, no)
    project.run(photos)
    assert project.listed() == TAGS


@pytest.mark.parametrize(("no", "unsure"), [(0, -1), (0, "?"), (-1, "")])
def test_an_uncertain_cell_counts_as_the_user_says(project, photos, no, unsure):
    flag_table(photos, 1, no, [(unsure, 1, no)])
    with pytest.raises(
        HalftoneError, match=r"line 2: .* in column 'mold' is uncertain\. Set data\.uncertain"
    ):
        project.run(photos)
    for choice, labels in {"negative": ["rust"], "positive": ["mold", "rust"], "skip": None}.items():
        assert project.run(photos, uncertain=choice).unlabelled == (labels is None)
        assert project.listed().get("0.png") == labels


def test_an_empty_row_among_full_ones_is_unlabelled_and_a_blank_beside_zeros_is_no(project, photos):
    flag_table(photos, 1, 0, [("", "", ""), (1, "", 0)])
    assert project.run(photos).unlabelled == 1
    assert project.listed() == {name: tags for name, tags in TAGS.items() if name != "0.png"}


def test_rows_of_zeros_are_not_taken_for_unlabelled(project, photos):
    write_pictures(photos, TAGS)
    rows = [(name, int(n % 3 == 0), int(n % 3 == 1)) for n, name in enumerate(TAGS)]
    lines(photos, "a.csv", [("file", "mold", "rust"), *rows])
    with pytest.raises(HalftoneError, match=r"8 of 24 images would be left out.*data\.task=multi_label"):
        project.run(photos)
