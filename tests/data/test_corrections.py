"""A correction touches the file that it names, in the label column that it was made for."""

from pathlib import Path

import pytest

from halftone.core.errors import HalftoneError
from tests.data.datasets import write, write_pictures
from tests.data.test_layouts import lines


def fixes(text, encoding="utf-8"):
    return str(write(Path("fixes.csv"), text.encode(encoding)))


@pytest.fixture
def flowers(photos):
    write_pictures(
        photos, [f"{s}/{k}/{n}.jpg" for s in ("train", "test") for k in ("daisy", "rose") for n in (2, 3)]
    )
    write_pictures(photos, ["test/daisy/1.jpg", "train/daisy/1.png", "train/rose/test/rose/4.jpg"])
    return photos


@pytest.mark.parametrize("gone", ["train/daisy/1.jpg", "old/test/daisy/1.jpg", "test/rose/4.jpg", "01.jpg"])
def test_no_namesake_stands_in_for_a_file_that_is_gone(project, flowers, gone):
    with pytest.raises(HalftoneError, match=f"line 3: '{gone}' is no image in use"):
        project.run(flowers, corrections=fixes(f"file,label\ntest/rose/2.jpg,daisy\n{gone},rose\n"))


@pytest.mark.parametrize(
    "path", ["test/daisy/1.jpg", ".\\Test\\Daisy\\1.JPG", "daisy/1.jpg", "{}/test/daisy/1"]
)
def test_a_path_may_be_spelled_in_other_ways(project, flowers, path):
    project.run(flowers, corrections=fixes(f"file,label\n{path.format(flowers)},rose\n"))
    assert [name for name, [label] in project.listed().items() if label not in name] == ["test/daisy/1.jpg"]


def test_the_list_of_suspects_is_not_read_as_its_old_labels(project, flowers):
    text = "file,split,label,suggested,score\ntest/daisy/1.jpg,test,daisy,rose,0.01\n"
    with pytest.raises(HalftoneError, match="rename `suggested` to `label`"):
        project.run(flowers, corrections=fixes(text))


def test_pasted_rows_stay_utf8_beside_a_table_in_a_code_page(project, flowers):
    for encoding in ("utf-8", "cp1251"):
        text = fixes("file,label\ntrain/rose/2.jpg,мак\n", encoding)
        assert "мак" in project.run(flowers, corrections=text, labels_encoding="cp1251").classes


@pytest.fixture
def pets(photos):
    write_pictures(photos, [f"{n}.png" for n in range(16)])
    rows = [(f"{n}.png", ("cat", "dog")[n % 2], n // 2 % 2, n // 4 % 2) for n in range(16)]
    lines(photos, "pets.csv", [("file", "species", "asleep", "indoors"), *rows])
    return photos


@pytest.mark.parametrize(("rows", "made_for"), [("0.png,dog", "species"), ("0.png,1\n2.png,0", "asleep")])
def test_rows_under_label_are_not_applied_to_another_column(project, pets, rows, made_for):
    text = fixes(f"file,label\n{rows}\n")
    project.run(pets, label_column=made_for, corrections=text)
    assert project.listed()["0.png"] == [rows.split()[0][6:]]
    with pytest.raises(HalftoneError, match=f"may have been made for column '{made_for}'"):
        project.run(pets, label_column="indoors", corrections=text)


def test_a_header_ties_corrections_to_their_column(project, pets):
    text = fixes("file,Species,asleep\n0.png,dog,\n1.png,,1\n4.png,,\n")
    expected = {"species": ["dog", "dog"], "asleep": ["0", "1"], "indoors": ["0", "0"]}
    for column, labels in expected.items():
        project.run(pets, label_column=column, corrections=text)
        listed = project.listed()
        assert listed["0.png"] + listed["1.png"] == labels and len(listed) == 15 and "4.png" not in listed
