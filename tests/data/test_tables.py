import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from halftone.core.errors import HalftoneError
from halftone.data.tables.cells import as_flag
from tests.data.datasets import picture, write, write_pictures

LABELS = {f"images/{n:03d}.jpg": ("crème brûlée", "NA", "007")[n % 3] for n in range(9)}
ROWS = [(name[7:10], label) for name, label in LABELS.items()]


def lines(template, rows=ROWS):
    return "".join(template.format(id=id, n=int(id), label=label) + "\n" for id, label in rows)


@pytest.fixture
def table(photos):
    write_pictures(photos, LABELS)
    return photos / "labels.csv"


TABLES = {
    "plain": "file,label\n" + lines("{id}.jpg,{label}"),
    "ids without extensions": "id;species\n" + lines("{id};{label}"),
    "zeros dropped": "id\tspecies\n" + lines("{n}\t{label}"),
    "wrong extension and case": "file|label\n" + lines("IMAGES/{id}.PNG|{label}"),
    "another computer's paths": "path,label\n" + lines("C:\\Users\\me\\images\\{id}.jpg,{label}"),
    "no header": lines("{id}.jpg,{label}"),
    "spaces": lines('{id}.jpg "{label}"'),
    "label first": "Kind , Photo\n" + lines("{label} , {id}.jpg"),
    "row numbers": ",photo,kind\n" + lines("{n},{id}.jpg,{label}"),
    "extra columns": "w;file;Class;note\n" + lines("1,5;{id}.jpg;{label};a, b"),
    "titles and blanks": "sep=;\nSurvey;;\n;;\nSite;North;\n\nphoto;kind;by\n" + lines("{id};{label};me\n;;"),
    "BOM and CRLF": ("file,label\n" + lines("{id},{label}")).replace("\n", "\r\n").encode("utf-8-sig"),
    "invisible characters": "file,label\n" + lines("{id},{label}\0").replace(" ", " \u00a0", 1),
    "UTF-16": ("file\tlabel\n" + lines("{id}\t{label}")).encode("utf-16"),
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_as_people_save_them(project, photos, table, form):
    write(table, TABLES[form])
    report = project.run(photos)
    assert project.labels_of(LABELS) == LABELS
    assert (report.rows_without_files, report.files_without_rows) == (0, 0)


# Runs of white space count as one space, so labels that differ only there are one class.
LABEL_TEXT = (
    st.text(st.sampled_from("ab é猫,;|\"'=0"), min_size=1, max_size=6)
    .map(str.split)
    .filter(bool)
    .map(" ".join)
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.lists(LABEL_TEXT, min_size=3, max_size=3, unique=True), st.sampled_from(",;\t|"), st.booleans())
def test_whatever_a_csv_writer_writes_is_read_back(project, photos, table, labels, separator, quote_all):
    expected = {name: labels[n % 3] for n, name in enumerate(LABELS)}
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
    writer.writerows([("file", "label"), *expected.items()])
    write(table, text.getvalue())
    project.run(photos)
    assert project.labels_of(LABELS) == expected


def test_the_encoding_can_be_named(project, photos, table):
    write(table, ("file,label\n" + lines("{id},{label}").replace("crème brûlée", "żółć")).encode("cp1250"))
    assert "żółć" in project.run(photos, labels_encoding="windows-1250").classes


def test_rows_without_files_and_files_without_rows_are_reported(project, photos, table):
    write(table, "file,label\ngone.jpg,NA\n" + lines("{id}.jpg,{label}", ROWS[:7]) + "007.jpg,\n")
    report = project.run(photos)
    assert report.examples.rows_without_files == ["labels.csv line 2: gone.jpg"]
    assert report.examples.files_without_rows == ["images/008.jpg"]
    assert sum(report.images.values()) == 7


def test_a_missing_file_does_not_lend_its_label_to_a_namesake(project, photos, table):
    write_pictures(photos, ["other/100.jpg"])
    write(table, "file,label\n" + lines("{id}.jpg,{label}") + "images/100.jpg,NA\n0.jpg,NA\n")
    report = project.run(photos)
    assert (report.rows_without_files, report.files_without_rows, report.label_conflicts) == (2, 1, 0)


def test_repeated_rows_count_once_unless_they_disagree(project, photos, table):
    write(table, "file,label\n" + lines("{id},{label}") + "001,NA\n002,NA\n")
    report = project.run(photos)
    assert (sum(report.images.values()), report.label_conflicts) == (10, 1)


def test_an_ambiguous_label_column_is_named_with_its_key(project, photos, table):
    write(table, "file,kind,site\n" + "".join(f"{id},{label},s{int(id) % 2}\n" for id, label in ROWS))
    with pytest.raises(HalftoneError, match=r"'kind', 'site'\. Set data\.label_column"):
        project.run(photos)
    with pytest.raises(HalftoneError, match=r"data\.label_column: .*did you mean 'kind'"):
        project.run(photos, label_column="knd")
    assert project.run(photos, label_column="Site").classes == ["s0", "s1"]


def test_an_ambiguous_file_column_is_named_with_its_key(project, photos, table):
    write(table, "left,right,label\n" + "".join(f"{8 - int(id):03d},{id},{label}\n" for id, label in ROWS))
    with pytest.raises(HalftoneError, match=r"'left', 'right'\. Set data\.file_column"):
        project.run(photos)
    project.run(photos, file_column="right")
    assert project.labels_of(LABELS) == LABELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\n" + lines("{id},{label}") + "001,a,b\n", "line 11 has more cells than the header"),
        ("file,label\n" + lines("{id},{label}").replace("007,NA", '007,"NA'), "quote left open"),
        ("file,label\n" + lines("x{id},{label}"), "no column of labels.csv names any of the images"),
        ("file\n" + lines("{id}"), "labels.csv has no label column"),
        ("file,label,split\n" + lines("{id},{label},train") + "001,NA,later\n", "line 11: 'later'"),
    ],
    ids=["extra cell", "open quote", "other files", "no labels", "unknown split"],
)
def test_a_table_that_cannot_be_trusted_is_refused(project, photos, table, text, message):
    write(table, text)
    with pytest.raises(HalftoneError, match=message):
        project.run(photos)


def test_a_name_that_fits_several_files_is_refused(project, photos, table):
    write_pictures(photos, ["masks/000.jpg"])
    write(table, TABLES["plain"])
    with pytest.raises(HalftoneError, match=r"line 2: '000\.jpg' could be any of images/000\.jpg, masks/"):
        project.run(photos)


def test_two_tables_for_the_same_files_need_a_choice(project, photos, table):
    write(table, TABLES["plain"])
    write(photos / "old.csv", "file,label\n" + lines("{id}.jpg,old {label}"))
    with pytest.raises(HalftoneError, match=r"Set data\.labels_file"):
        project.run(photos)
    assert "old NA" in project.run(photos, labels_file="old.csv").classes


def test_a_split_column_is_followed(project, photos, table):
    splits = ["train"] * 6 + ["Valid", "test", "test"]
    write(
        table, "file,kind,split\n" + "".join(f"{i},{k},{s}\n" for (i, k), s in zip(ROWS, splits, strict=True))
    )
    assert project.run(photos).images == {"train": 6, "val": 1, "test": 2}


def test_a_table_for_each_split_with_the_same_file_names(project, photos):
    write_pictures(photos, [f"{split}/{n}.png" for split in ("train", "test") for n in range(6)])
    write(photos / "train.csv", "id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(6)))
    write(photos / "test.csv", "id,label\n" + "".join(f"{n},{1 - n % 2}\n" for n in range(6)))
    assert project.run(photos).images["test"] == 6
    assert project.contents()[picture("test/2.png").tobytes()] == ("test", "1")


def test_split_folders_win_over_a_wrapper_that_sounds_like_one(project, photos):
    names = [f"{'train' if n < 8 else 'val'}/{n}.png" for n in range(13)]
    write_pictures(photos / "test run", names)
    write(photos / "test run/labels.csv", "id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(13)))
    assert project.run(photos).images["test"] == 5


def test_an_unlabelled_test_folder_is_left_out(project, photos):
    write_pictures(photos, [f"{split}/{split}{n}.png" for split in ("train", "test") for n in range(8)])
    write(photos / "train.csv", "id,kind\n" + "".join(f"train{n},{n % 2}\n" for n in range(8)))
    write(photos / "test.csv", "id\n" + "".join(f"test{n}\n" for n in range(8)))
    write(photos / "sample_submission.csv", "id,kind\n" + "".join(f"test{n},0\n" for n in range(8)))
    report = project.run(photos)
    assert (sum(report.images.values()), report.files_without_rows) == (8, 8)


@pytest.mark.parametrize("in_folders", [False, True])
def test_groups_stay_in_one_split(project, photos, in_folders):
    names = [f"{'ab'[n % 2] if in_folders else 'all'}/{n}.png" for n in range(60)]
    write_pictures(photos, names)
    rows = "".join(f"{n}.png,p{n // 4},{'' if in_folders else 'ab'[n % 2]}\n" for n in range(60))
    write(photos / "rows.csv", "file,patient,kind\n" + rows)
    report = project.run(photos, group_column="patient")
    assert report.classes == ["a", "b"]
    assert all(report.images.values())
    contents = project.contents()
    assert len({(n // 4, contents[picture(name).tobytes()][0]) for n, name in enumerate(names)}) == 15


def test_folders_or_table(project, photos):
    names = [f"part{n // 6}/{n}.png" for n in range(12)]
    write_pictures(photos, names)

    def classes(header, value, **data):
        write(photos / "about.csv", f"file,{header}\n" + "".join(f"{n}.png,{value(n)}\n" for n in range(12)))
        return project.run(photos, **data).classes

    assert classes("bytes", lambda n: 100 + n) == ["part0", "part1"]
    assert classes("folder", lambda n: "xy"[n // 6]) == ["part0", "part1"]
    assert classes("label", lambda n: "ab"[n % 2]) == ["a", "b"]
    with pytest.raises(HalftoneError, match=r"folders \(part0, part1\) or the column 'dx'"):
        classes("dx", lambda n: "ab"[n % 2])
    assert classes("dx", lambda n: "ab"[n % 2], label_column="dx") == ["a", "b"]
    assert classes("label", lambda n: "ab"[n % 2], labels_from="folders") == ["part0", "part1"]


def test_a_column_key_without_a_table_is_refused(project, photos):
    write_pictures(photos, ["a/1.png", "b/1.png"])
    with pytest.raises(HalftoneError, match=r"data\.group_column is set, but no CSV"):
        project.run(photos, group_column="patient")


@pytest.mark.parametrize(
    ("cell", "flag"),
    [("1.000e+00", True), ("0.00", False), ("Yes", True), ("2", None), ("nan", None), ("", None)],
)
def test_a_flag_is_0_or_1_in_any_spelling(cell, flag):
    assert as_flag(cell) is flag
