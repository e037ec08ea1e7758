"""Labels come from the file that holds them, in any format. The folders never stand in for it."""

import io
import json
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import CoveredTableCell, Table, TableCell, TableRow
from odf.text import P

from halftone.core.errors import HalftoneError
from halftone.data.tables import formats
from tests.data.datasets import write, write_folders, write_pictures
from tests.data.test_layouts import advice, follow, lines

BIRDS = ("finch", "héron", "robin")
# The folders cut across the classes, so a test fails if they are taken for the labels.
LABELS = {f"batch{n // 12 + 1}/IMG_{4100 + n}.jpg": BIRDS[n % 3] for n in range(24)}
ROWS = [(name.rpartition("/")[2], label) for name, label in LABELS.items()]
LISTED = {name: [label] for name, label in LABELS.items()}


@pytest.fixture
def birds(photos):
    write_pictures(photos, LABELS)
    return photos


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for name, rows in sheets.items():
            cells = [[*row, None, None, None][:3] for row in rows]
            pd.DataFrame(cells, dtype=object).to_excel(writer, sheet_name=name, header=False, index=False)


SHEETS = {
    "plain": {"Sheet1": [("file", "label"), *ROWS]},
    "title and gaps": {
        "Birds": [
            (None, "Survey of birds"),
            (None, "Site", "North"),
            (),
            (None, "PHOTO", "Species "),
            *(one for name, label in ROWS for one in ((None, name.upper(), f" {label}"), ())),
        ]
    },
    "typed in any case": {
        "Birds": [("File", "Label"), *ROWS[:-2], *((name, label.upper()) for name, label in ROWS[-2:])]
    },
    "among other sheets": {
        "Notes": [("Counted in May",)],
        "Empty": [],
        "Data": [("file", "label"), *ROWS],
        "Totals": [("label", "count"), *((bird, 8) for bird in BIRDS)],
    },
    "a sheet for each batch": {"1": [("file", "label"), *ROWS[:12]], "2": [("File", "LABEL"), *ROWS[12:]]},
}


@pytest.mark.parametrize("suffix", ["xlsx", "ods"])
@pytest.mark.parametrize("form", SHEETS)
def test_sheets_as_people_save_them(project, birds, form, suffix):
    workbook(birds / f"labels.{suffix}", **SHEETS[form])
    report = project.run(birds)
    assert project.listed() == LISTED
    assert (report.rows_without_files, report.ignored_files) == (0, 0)


def test_each_batch_may_have_its_own_workbook(project, birds):
    workbook(birds / "batch1/first.xlsx", Sheet1=[("Image name", "Grade"), *ROWS[:12]])
    workbook(birds / "batch2/second.xlsx", Sheet1=[("image name", "grade"), *ROWS[12:]])
    project.run(birds)
    assert project.listed() == LISTED


def test_numbers_in_a_sheet_are_read_as_they_are_shown(project, photos):
    write_pictures(photos, [f"{n:03}.jpg" for n in range(1, 13)])
    workbook(
        photos / "a.xlsx", S=[("id", "label"), *((n, (1.0, 0.1 + 0.2, "NA")[n % 3]) for n in range(1, 13))]
    )
    project.run(photos)
    assert project.listed() == {f"{n:03}.jpg": [("1", "0.3", "NA")[n % 3]] for n in range(1, 13)}


def merged_xlsx(path, blocks):
    book = openpyxl.Workbook()
    book.active.append([])
    book.active.append([None, "file", "label"])
    for label, names in blocks.items():
        for name in names:
            book.active.append([None, name, label])
        book.active.merge_cells(f"C{book.active.max_row - len(names) + 1}:C{book.active.max_row}")
    book.save(path)


def merged_ods(path, blocks):
    def cell(text, **keys):
        made = TableCell(valuetype="string", **keys)
        made.addElement(P(text=text))
        return made

    rows = [[TableCell()], [cell("file"), cell("label")]]
    for label, (first, *others) in blocks.items():
        rows.append([cell(first), cell(label, numberrowsspanned=len(others) + 1)])
        rows += [[cell(name), CoveredTableCell()] for name in others]
    book, table = OpenDocumentSpreadsheet(), Table(name="Birds")
    for cells in rows:
        table.addElement(row := TableRow())
        for one in (TableCell(numbercolumnsrepeated=2), *cells):
            row.addElement(one)
    book.spreadsheet.addElement(table)
    book.save(path)


@pytest.mark.parametrize(("name", "save"), [("a.xlsx", merged_xlsx), ("a.ods", merged_ods)])
def test_a_merged_cell_labels_all_its_rows(project, birds, name, save):
    save(birds / name, {bird: [name for name, label in ROWS if label == bird] for bird in BIRDS})
    project.run(birds)
    assert project.listed() == LISTED


def test_sheets_give_splits_by_their_names_and_can_be_chosen(project, birds):
    header = ("file", "label")
    workbook(birds / "a #1.xlsx", Train=[header, *ROWS[:18]], Test=[header, *ROWS[18:]])
    project.run(birds)
    assert {row["file"] for row in project.rows() if row["split"] == "test"} == set(list(LABELS)[18:])
    workbook(birds / "a #1.xlsx", old=[header, *((n, f"old {b}") for n, b in ROWS)], new=[header, *ROWS])
    with pytest.raises(HalftoneError, match=r"xlsx#old and a #1\.xlsx#new give .* different labels"):
        project.run(birds)
    project.run(birds, labels_file="a #1.xlsx#new")
    assert project.listed() == LISTED


def test_a_workbook_that_cannot_be_read_is_named(project, birds, monkeypatch):
    workbook(path := birds / "a.xlsx", **SHEETS["plain"])
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"<html><table>"):
        write(path, content)
        with pytest.raises(HalftoneError, match=r"a\.xlsx cannot be read as a workbook"):
            project.run(birds)
    write(path, whole)
    monkeypatch.setattr(formats, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(HalftoneError, match=r"a\.xlsx unpacks to more than the limit"):
        project.run(birds)


def coco(labels):
    """Ids follow neither the order of the images nor that of the categories."""
    ids = {name: 900 - n for n, name in enumerate(labels)}
    return {
        "info": {},
        "images": [
            {"id": ids[name], "file_name": name, "width": 12, "location": n % 5}
            for n, name in enumerate(labels)
        ],
        "categories": [{"id": 7 - n, "name": bird} for n, bird in enumerate(BIRDS)],
        "annotations": [
            {"image_id": ids[name], "category_id": 7 - BIRDS.index(bird)}
            for name, own in reversed(labels.items())
            for bird in own * 2
        ],
    }


def answer(labels, question="bird", **keys):
    return {"result": [{"type": "choices", "from_name": question, "value": {"choices": labels}}], **keys}


def label_studio(labels):
    return [
        {
            "id": n,
            "data": {"image": f"/data/upload/1/{n * 7919:08x}-{name.rpartition('/')[2]}"},
            "annotations": [answer(["skipped"], was_cancelled=True), *([answer(own)] if own else [])],
            "predictions": [answer(["guess"])],
        }
        for n, (name, own) in enumerate(labels.items())
    ]


def label_studio_min(labels):
    return [
        {"image": f"/data/local-files/?d={name}", "annotation_id": n, "annotator": n % 2, "choice": choice}
        for n, (name, own) in enumerate(labels.items())
        for choice in [{"choices": own} if own[1:] else "".join(own) or "unlabeled"]
    ]


@pytest.mark.parametrize("export", [coco, label_studio, label_studio_min])
@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(
    rest=st.lists(st.lists(st.sampled_from(BIRDS), max_size=2, unique=True), min_size=6, max_size=6),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_exports_give_each_image_its_labels_and_leave_the_rest_unlabelled(
    project, birds, export, rest, encoding
):
    labels = LISTED | dict(zip(list(LABELS)[9:15], rest, strict=True))
    write(birds / "export.json", json.dumps(export(labels), ensure_ascii=False).encode(encoding))
    report = project.run(birds)
    assert project.listed() == {name: sorted(own) for name, own in labels.items() if own}
    assert report.unlabelled == rest.count([])


def test_label_studio_s_ground_truth_wins_and_two_questions_need_a_choice(project, birds):
    tasks = label_studio(LISTED)
    tasks[0]["annotations"] = [answer(["robin"]), answer(["finch"], ground_truth=True)]
    write(birds / "export.json", json.dumps(tasks))
    project.run(birds)
    assert project.listed() == LISTED
    for n, task in enumerate(tasks):
        task["annotations"][-1]["result"] += answer([("sharp", "blurred")[n % 2]], "focus")["result"]
    write(birds / "export.json", json.dumps(tasks))
    assert follow(project, birds, "'bird', 'focus'", "'focus'").classes == ["blurred", "sharp"]


def test_coco_s_fields_can_group_and_its_faults_are_named(project, birds):
    write(birds / "export.json", json.dumps(content := coco(LISTED)))
    project.run(birds, group_column="location")
    assert len({(list(LABELS).index(row["file"]) % 5, row["split"]) for row in project.rows()}) == 5
    del content["categories"][0]
    write(birds / "export.json", json.dumps(content))
    with pytest.raises(HalftoneError, match=r"export\.json: annotation \d+ has category 7"):
        project.run(birds)


def test_a_table_of_class_names_does_not_label_numbered_files(project, photos):
    write_pictures(photos, [f"{n}.png" for n in range(12)])
    lines(photos, "a.csv", [("file", "class_id"), *((f"{n}.png", n % 3) for n in range(12))])
    lines(photos, "b.csv", [("class_id", "name"), *enumerate(reversed(BIRDS))])
    project.run(photos)
    assert project.listed() == {f"{n}.png": [str(n % 3)] for n in range(12)}


def test_a_map_from_file_to_label_is_read(project, birds):
    write(birds / "labels.json", json.dumps(dict(ROWS)))
    project.run(birds)
    assert project.listed() == LISTED


def zipped(text):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", text)
    return content.getvalue()


UNREAD = {
    "cvat.xml": "".join(f'<image name="{name}"><tag label="{label}"/></image>' for name, label in ROWS),
    "sorted.yaml": "".join(f"{bird}: [{', '.join(n for n, b in ROWS if b == bird)}]\n" for bird in BIRDS),
    "by_class.json": json.dumps({bird: [n for n, b in ROWS if b == bird] for bird in BIRDS}),
    "cut.json": json.dumps(coco(LISTED))[:-20],
    "typo.json": json.dumps(label_studio(LISTED))[:-1] + ",]",
    "studio.xml": "".join(f"<a>{task['data']['image']}</a>" for task in label_studio(LISTED)),
    "license_plates.csv": "x,y\n" + "".join(f"{name},{label}\n" for name, label in ROWS),
    "sorted.md": "".join(f"| {name} | {label} |\n" for name, label in ROWS),
    "empty.csv": "",
    "header.csv": "file,label\n",
    "labels.csv": "".join(f"{name}\n" for name in LABELS),
    "nested.json": json.dumps([{"image": n, "by": "ab"[len(b) % 2], "work": [{"a": b}]} for n, b in ROWS]),
    "imagelabels.mat": b"MATLAB 5.0\0\x9c\xff",
    "annotations.zip": zipped("file,label"),
    "ground_truth.txt": "".join(f"{n % 3}\n" for n in range(24)),
    "other names.csv": "".join(f"DSC{n}.jpg,{label}\n" for n, (_, label) in enumerate(ROWS)),
    "other ids.csv": "".join(f"s-{n};{label}\n" for n, (_, label) in enumerate(ROWS)),
    "some.csv": "file,kind\n" + "".join(f"{name},{label}\n" for name, label in ROWS[:8]),
    "few.csv": "file,label\n" + "".join(f"{name},{label}\n" for name, label in ROWS[:8]),
    "finches.csv": "".join(f"{name}\n" for name, label in ROWS if label == "finch"),
    "flags.csv": "file,a,b\n"
    + "".join(f"{name},{n % 2},{int(n % 3 == 0)}\n" for n, (name, _) in enumerate(ROWS)),
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_file_that_may_hold_labels_stops_the_run_until_the_user_decides(project, birds, name):
    write(birds / name, UNREAD[name])
    with pytest.raises(HalftoneError, match=name):
        project.run(birds)
    assert project.run(birds, labels_from="folders").classes == ["batch1", "batch2"]


def test_a_file_beside_each_image_stops_the_run(project, birds):
    for name, label in LABELS.items():
        write((birds / name).with_suffix(".xml"), f"<object><name>{label}</name></object>")
    assert follow(project, birds, r"IMG_4100\.xml .* 23 more", "are the classes").classes == [
        "batch1",
        "batch2",
    ]


def test_nested_values_are_never_class_names(project, birds):
    write(birds / "nested.json", UNREAD["nested.json"])
    cause, readings = advice(project, birds)
    assert "nested in column 'work'" in cause and "CSV" in cause and not readings
    with pytest.raises(HalftoneError, match="'work' holds nested values"):
        project.run(birds, label_column="work")


def test_the_usual_company_of_class_folders_stops_nothing(project, photos):
    names = [f"{bird}/{bird}_{n:04}.jpg" for bird in BIRDS for n in range(12)]
    write_pictures(photos, names)
    files = {
        "LICENSE.txt": "".join(f"{name} CC-BY by {'AB'[n % 2]}\n" for n, name in enumerate(names)),
        "SHA256SUMS": "".join(f"00ff  {name}\n" for name in names),
        "README.txt": "Café".encode("cp1252"),
        "labels.txt": "\n".join(BIRDS),
        "label_map.json": json.dumps({bird: n for n, bird in enumerate(BIRDS)}),
        "classes.csv": "class,family\nfinch,songbird\nhéron,wader\nrobin,songbird\n",
        "history.csv": "epoch,loss\n" + "".join(f"{n},{1 / n}\n" for n in range(1, 30)),
        "sizes.csv": "file,width,sender\n"
        + "".join(f"{name},{n % 2},{n % 5}\n" for n, name in enumerate(names)),
        "boxes.txt": "".join(f"{name}\t{n % 4}\t{n % 3}\t{n % 5}\t63\n" for n, name in enumerate(names)),
        "about.csv": "file,species,view\n" + "".join(f"{x},{x[:5]},{n % 2}\n" for n, x in enumerate(names)),
    }
    for name, content in files.items():
        write(photos / name, content)
        assert project.run(photos).classes == list(BIRDS), name


SCANS = {f"scans/{10010 + n // 3}/{n % 3}.png": (10010 + n // 3, n // 3 % 2) for n in range(30)}


def test_patients_folders_are_not_the_classes_because_a_column_follows_them(project, photos):
    write_pictures(photos, SCANS)
    rows = [(patient, name[-5], ill) for name, (patient, ill) in SCANS.items()]
    lines(photos, "scans.csv", [("patient_id", "image", "cancer"), *rows])
    follow(project, photos, "or the column 'cancer'", "'cancer'")
    assert project.listed() == {name: [str(ill)] for name, (_, ill) in SCANS.items()}
    lines(photos, "scans.csv", [("patient_id", "image"), *(row[:2] for row in rows)])
    with pytest.raises(HalftoneError, match="the folders follow column 'patient_id'"):
        project.run(photos)


@pytest.mark.parametrize("linked_by", ["folders", "another table"])
def test_a_table_with_a_row_for_each_patient_labels_their_images(project, photos, linked_by):
    scans = SCANS if linked_by == "folders" else {f"{n}.png": about for n, about in enumerate(SCANS.values())}
    write_pictures(photos, scans)
    if linked_by != "folders":
        lines(photos, "scans.csv", [("file", "Patient"), *((name, who) for name, (who, _) in scans.items())])
    lines(photos, "patients.csv", [("patient", "label"), *dict(scans.values()).items()])
    project.run(photos, group_column="patient")
    assert project.listed() == {name: [str(ill)] for name, (_, ill) in scans.items()}
    assert len({(scans[row["file"]][0], row["split"]) for row in project.rows()}) == 10


@pytest.mark.parametrize(
    ("siblings", "test"), [("training validation evaluation", "evaluation"), ("train eval test", "test")]
)
def test_evaluation_is_the_split_that_its_siblings_lack(project, photos, siblings, test):
    write_folders(photos, {f"{split}/{label}": 3 for split in siblings.split() for label in "ab"})
    assert project.run(photos).images == {"train": 6, "val": 6, "test": 6}
    assert {row["file"].split("/")[0] for row in project.rows() if row["split"] == "test"} == {test}
