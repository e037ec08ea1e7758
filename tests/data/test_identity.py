"""Each image keeps its name and content id, and corrections refer to it by name."""

import csv
from pathlib import Path

import pytest

from halftone.core.errors import HalftoneError
from halftone.core.runs import RunName
from halftone.evaluate import main as evaluate
from halftone.project.plan.plans import LivePlan
from halftone.report import main as plot
from tests.data.datasets import picture, write, write_folders
from tests.support import prepare, small, train


@pytest.fixture
def before(project, photos):
    write_folders(photos, {"cat": 20, "=dog": 20})
    project.run(photos)
    return {row["file"].removeprefix("'"): row for row in project.rows()}


def test_each_row_is_its_file_and_renaming_keeps_the_id(project, photos, before):
    test = project.split("test")
    assert all((test.pixels(row) == picture(name)).all() for row, name in enumerate(test.files.names))
    assert before["=dog/000.png"]["label"] == "'=dog" and len({row["id"] for row in before.values()}) == 40
    (photos / "cat/000.png").rename(photos / "cat/other.png")
    project.run(photos)
    assert {row["file"]: row["id"] for row in project.rows()}["cat/other.png"] == before["cat/000.png"]["id"]


@pytest.mark.parametrize(
    "text",
    [
        "file,label\ncat/001.png,=dog\ncat/002.png,\n=dog/003.png,cat\n",
        "Fixes\r\n\r\nLabel;File;why\r\n'=dog;cat\\001.png;a\r\n;CAT/002.png;b\r\nCat;'=dog/003.png;c\r\n;;\r\n",
        "cat/001.png\t=dog\ncat/002.png\t\n=dog/003.png\tcat\ncat/002.png\n",
    ],
    ids=["plain", "from a spreadsheet", "no header"],
)
def test_corrections_relabel_and_drop_and_move_nothing(project, photos, before, text):
    project.run(photos, corrections=str(write(Path("fixes.csv"), text)))
    expected = {name: dict(row) for name, row in before.items() if name != "cat/002.png"}
    expected["cat/001.png"]["label"], expected["=dog/003.png"]["label"] = "'=dog", "cat"
    assert {row["file"].removeprefix("'"): row for row in project.rows()} == expected


def test_a_header_alone_corrects_nothing_and_a_bad_image_can_be_dropped(project, photos, before):
    project.run(photos, corrections=str(write(Path("fixes.csv"), "file,label\n")))
    write(photos / "cat/bad.png", "junk")
    project.run(photos, corrections=str(write(Path("fixes.csv"), "file,label\ncat/bad.png,\n")))
    assert project.rows() == list(before.values())


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("cat/001.png,cat\ncat/099.png,cat", r"line 3: 'cat/099\.png' is no image in use"),
        ("001.png,cat", r"could be any of =dog/001\.png, cat/001\.png"),
        ("cat/001.png,cat\ncat/001.png,", "line 3 contradicts"),
        ("gone.png,cat", "names none of the images"),
    ],
)
def test_a_correction_that_fits_no_one_file_is_refused(project, photos, before, rows, words):
    with pytest.raises(HalftoneError, match=words):
        project.run(photos, corrections=str(write(Path("fixes.csv"), f"file,label\n{rows}\n")))


def test_predictions_and_the_report_name_the_files(project, photos):
    write_folders(photos, {"cat": 30, "<dog>": 30})
    params = small({"dataset": str(photos), "epochs": 1})
    prepare(Path.cwd(), params)
    train(params)
    evaluate.main(LivePlan(params), RunName("tiny"))
    plot.main(LivePlan(params).settings("plot"))
    answers = list(csv.DictReader(Path("data/scores/tiny/predictions.csv").read_text().splitlines()))
    held_out = [row for row in project.rows() if row["split"] != "train"]
    assert [{key: row[key] for key in held_out[0]} for row in answers] == held_out

    from halftone import api

    own = api.predict(api.load_model("models/tiny"), [photos / row["file"] for row in answers])
    assert [(row["predicted"], float(row["probability"])) for row in answers] == [
        (answer["label"], pytest.approx(answer["probability"], abs=1e-4)) for answer in own
    ]
    wrong = [row["file"] for row in answers if row["split"] == "test" and row["label"] != row["predicted"]]
    page = Path("metrics/report.html").read_text()
    assert wrong and all(name.replace("<dog>", "&lt;dog&gt;") in page for name in wrong)


def test_a_correction_can_leave_a_multi_label_image_with_no_label(project, photos):
    write_folders(photos, {"cat": 10, "dog": 10})
    kept, dropped = sorted(path.relative_to(photos).as_posix() for path in photos.glob("cat/*"))[:2]
    Path("fixes.csv").write_text(f"file,label\n{kept},[]\n{dropped},\n")
    prepare(
        Path.cwd(),
        small({"dataset": str(photos), "data.task": "multi_label", "data.corrections": "fixes.csv"}),
    )
    with Path("metrics/audit/files.csv").open() as file:
        labels = {row["file"]: row["label"] for row in csv.DictReader(file)}
    assert labels[kept] == "" and dropped not in labels and len(labels) == 19
