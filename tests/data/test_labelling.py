"""Unlabelled photos are prepared like the others, and labelling them moves no image."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from halftone.core.errors import HalftoneError
from halftone.core.spreadsheets import csv_text
from halftone.data.copies import families
from halftone.data.corrections import LABELS_FILE, GivenLabels
from halftone.data.packed import PARTS, PREPARED_DIR, unlabelled_training
from halftone.data.prepare import conversion
from tests.data.datasets import encoded, picture, snapshot, write, write_folders, write_pictures
from tests.data.test_label_files import answer
from tests.data.test_layouts import advice, follow, lines

FLAT = [f"IMG_{n:02}.png" for n in range(40)]


def fixes(*rows, header=("file", "label", "source")):
    return str(write(Path("corrections.csv"), csv_text(header, rows)))


def prepared(project):
    """By file: its split, its labels or None, and whether it is chosen and confirmed."""
    found = {}
    for name in PARTS:
        part = project.split(name)
        labels = [None] * len(part) if name == "unlabelled" else list(map(tuple, part.label_names()))
        rows = zip(part.splits.tolist(), labels, part.chosen.tolist(), part.confirmed.tolist(), strict=True)
        found.update(zip(part.files.names, rows, strict=True))
    return found


def homes(project):
    return {file: split for file, (split, *_) in prepared(project).items()}


def files_in(project, split):
    return [file for file, home in homes(project).items() if home == split]


@pytest.mark.parametrize("folder", ["", "May delivery/", "unlabelled/", "images/"])
def test_a_flat_folder_is_prepared_and_says_what_to_do(project, photos, folder):
    write_pictures(photos, [folder + name for name in FLAT])
    report = project.run(photos)
    assert (report.classes, report.unlabelled, report.ignored_files) == ([], 40, 0)
    waiting = project.split("unlabelled")
    assert all((waiting.pixels(row) == picture(name)).all() for row, name in enumerate(waiting.files.names))
    assert set(waiting.splits) == {"train", "val", "test"}
    with pytest.raises(HalftoneError, match=r"None of the 40 photos has a label yet\. Run `halftone label`"):
        waiting.info.require_labels()


def test_training_waits_for_two_classes_and_a_test_photo(project, photos):
    write_pictures(photos, FLAT)
    project.run(photos)
    (first, second, *_), [test, *_] = files_in(project, "train"), files_in(project, "test")
    for rows, need in (
        ([(first, "ant"), (test, "bee")], "two classes or more"),
        ([(first, "ant"), (second, "bee")], "No test photo has a label"),
    ):
        project.run(photos, corrections=fixes(*rows))
        assert need in project.split("train").info.needs_labels
    report = project.run(photos, corrections=fixes((first, "ant"), (second, "bee"), (test, "wasp")))
    project.split("train").info.require_labels()
    assert report.class_counts["test"] == [0, 0, 1] and report.unlabelled == 37


@pytest.mark.parametrize("method", ["stable", "exact"])
@settings(max_examples=10, suppress_health_check=list(HealthCheck))
@given(
    answers=st.dictionaries(
        st.sampled_from([*(f"unlabelled/{name}" for name in FLAT[:20]), "ant/000.png", "bee/001.png"]),
        st.tuples(
            st.sampled_from(["ant", "Bee", "new", "rare", "unlabelled", ""]),
            st.sampled_from(["", "chosen", "random", "chosen fixed", "confirmed", "skipped"]),
        ),
    ),
    rename=st.sampled_from([{}, {"ant": "bee"}, {"ant": None}, {"ant": "bee", "bee": "ant"}]),
)
def test_no_answer_moves_an_image_and_no_chosen_label_is_held_out(project, photos, method, answers, rename):
    """The classes are so small that they need stand-ins."""
    write_folders(photos, {"ant": 2, "bee": 3})
    write_pictures(photos / "unlabelled", FLAT[:20])
    shutil.copy(photos / "ant/001.png", photos / "unlabelled/copy.png")
    data = {"split_method": method, "copies": "exact"}
    project.run(photos, **data, corrections=fixes())
    before = homes(project)
    assert before["unlabelled/copy.png"] == before["ant/001.png"]
    table = fixes(*((file, *row) for file, row in answers.items()))
    project.run(photos, **data, corrections=table, rename=rename)
    after, given_labels = prepared(project), GivenLabels.load(PREPARED_DIR / LABELS_FILE)
    dropped = {file for file, (label, source) in answers.items() if not label and source != "skipped"}
    assert homes(project) == {file: split for file, split in before.items() if file not in dropped}
    corrections = given_labels.read_corrections(Path(table).read_bytes(), table)
    for file, (split, labels, chosen, confirmed) in after.items():
        assert given_labels.resolve(file, split, corrections.get(file)) == (labels, chosen, confirmed, False)
        if split != "train":
            assert not chosen
            if file.startswith("unlabelled") and "chosen" in answers.get(file, ("", ""))[1]:
                assert labels is None


def test_a_row_says_how_its_label_came_about(project, photos):
    write_folders(photos, {"ant": 8, "bee": 8})
    write_pictures(photos / "unlabelled", FLAT)
    project.run(photos)
    train, test = ([f for f in files_in(project, split) if "IMG" in f] for split in ("train", "test"))
    rows = {
        (train[0], "ant", ""): (("ant",), True, False),
        (train[1], "ant", "random"): (("ant",), False, False),
        (train[2], "bee", "Chosen, fixed"): (("bee",), True, True),
        (train[3], "bee", "confirmed"): (("bee",), True, True),
        (test[0], "bee", ""): (("bee",), False, False),
        (test[1], "bee", "chosen"): (None, False, False),
        (test[2], "unlabelled", "random skipped"): (None, False, False),
        ("ant/000.png", "ant", ""): (("ant",), False, True),
        ("ant/001.png", "bee", ""): (("bee",), False, False),
        ("ant/002.png", "unlabelled", ""): (None, False, False),
    }
    warnings = " ".join(project.run(photos, corrections=fixes(*rows)).warnings)
    assert {row: prepared(project)[row[0]][1:] for row in rows} == rows
    assert "1 label(s) are not used" in warnings and "test photos were skipped" in warnings
    part = project.split("train")
    part.leave_out([0, 1])
    assert set(np.array(part.files.names)[part.chosen]) == {train[0], train[2], train[3]}


@pytest.mark.parametrize("storage", ["auto", "jpeg"])
def test_labelling_decodes_nothing_and_changes_no_shard(project, photos, monkeypatch, storage):
    for n, name in enumerate(FLAT):
        write(photos / name, encoded(picture(name, 70 + n, 100)))
    project.run(photos, storage=storage, corrections=fixes())
    before, size = snapshot(PREPARED_DIR), project.split("train").info.native_size
    monkeypatch.setattr(conversion, "open_image", lambda content: pytest.fail("decoded again"))
    rows = [(name, "ab"[n % 2]) for n, name in enumerate(FLAT[::2])]
    assert project.run(photos, storage=storage, corrections=fixes(*rows)).unlabelled == 20
    shards = {name: content for name, content in snapshot(PREPARED_DIR).items() if name.endswith(".bin")}
    assert shards and shards.items() <= before.items()
    assert project.split("train").info.native_size == size


def test_a_model_never_learns_from_a_copy_of_a_test_photo(project, photos):
    write_folders(photos, {"train/ant": 4, "train/bee": 4, "test/ant": 6, "test/bee": 1, "unlabelled": 20})
    for n in range(6):
        shutil.copy(photos / f"test/ant/{n:03}.png", photos / f"unlabelled/copy{n}.png")
    assert project.run(photos).duplicates == 6
    learnt = unlabelled_training(PREPARED_DIR)
    assert learnt.files.names == [file for file in files_in(project, "train") if "unlabelled" in file]
    assert len(learnt) > 10 and not any("copy" in name for name in learnt.files.names)


def test_a_fixed_camera_s_unlabelled_frames_fill_all_splits(project, photos):
    scene = np.array(Image.fromarray(picture("scene", 40, 40)).resize((120, 120), Image.Resampling.BICUBIC))
    for n, name in enumerate(FLAT):
        frame = scene.copy()
        frame[n * 2 : n * 2 + 6, 50:56] = 0
        write(photos / name, encoded(frame))
    assert "one scene" in project.run(photos).warnings[0]
    assert set(homes(project).values()) == {"train", "val", "test"}


def test_photos_without_a_row_are_unlabelled_and_keep_their_groups(project, photos):
    write_pictures(photos / "all", FLAT)
    lines(photos, "a.csv", [("file", "label"), *((name, "ab"[n % 2]) for n, name in enumerate(FLAT[::4]))])
    lines(photos, "b.csv", [("file", "patient"), *((name, f"p{n // 4}") for n, name in enumerate(FLAT))])
    report = project.run(photos, group_column="patient")
    assert (report.unlabelled, report.files_without_rows, report.groups) == (30, 30, 10)
    assert len({(int(file[-6:-4]) // 4, split) for file, split in homes(project).items()}) == 10


@pytest.mark.parametrize("doubt", ["other names", "class folders", "a whole split", "another table"])
def test_photos_whose_rows_may_have_been_missed_stop_the_run(project, photos, doubt):
    folder = {"class folders": "all/a/", "a whole split": "val/"}.get(doubt, "all/")
    write_pictures(photos, [*(f"all/{name}" for name in FLAT[:30]), *(folder + name for name in FLAT[30:])])
    rows = [(name, "ab"[n % 2]) for n, name in enumerate(FLAT)]
    missed = [(f"x{name}", label) for name, label in rows[30:]] if doubt == "other names" else []
    lines(photos, "labels.csv", [("file", "label"), *rows[:30], *missed])
    if doubt == "another table":
        lines(photos, "more.csv", [("file", "verdict"), *rows[30:]])
    assert follow(project, photos, "10 of 40 images would be left out", "no labels yet").unlabelled == 10


def test_folders_can_be_declared_no_classes(project, photos):
    write_folders(photos, {"May": 5, "June": 5, ".": 4})
    assert follow(project, photos, "would be left out", "no labels yet").unlabelled == 4
    assert project.run(photos, labels_from="none").unlabelled == 14


def test_a_flat_folder_beside_a_file_that_may_hold_labels_still_stops(project, photos):
    write_pictures(photos, FLAT)
    write(photos / "cvat.xml", "".join(f'<image name="{name}"/>' for name in FLAT))
    assert "cvat.xml" in advice(project, photos)[0]


def test_a_bad_unlabelled_photo_is_listed_and_stops_nothing(project, photos):
    write_folders(photos, {"ant": 4, "bee": 4, "unlabelled": 3})
    write(photos / "unlabelled/bad.png", "junk")
    report = project.run(photos)
    assert (report.skipped, report.unlabelled) == (1, 3)


def test_corrections_decide_whether_a_flat_folder_has_several_labels(project, photos):
    write_pictures(photos, FLAT)
    project.run(photos, corrections=fixes((FLAT[0], "rust;Scab"), (FLAT[1], "[]"), (FLAT[2], "scab")))
    assert [prepared(project)[name][1] for name in FLAT[:4]] == [("Scab", "rust"), (), ("Scab",), None]


def test_rename_renames_merges_and_unlabels_also_later_photos(project, photos):
    write_folders(photos, {"ant": 9, "bee": 9, "wasp": 2, "junk": 5})
    project.run(photos)
    before, rename = homes(project), {"ant": "Formica", "wasp": "bee", "junk": None}
    report = project.run(photos, rename=rename)
    assert (report.classes, report.unlabelled, homes(project)) == (["Formica", "bee"], 5, before)
    write_pictures(photos, ["wasp/later.png", "junk/later.png"])
    project.run(
        photos, rename=rename, corrections=fixes(("ant/000.png", "wasp"), ("junk/000.png", "formica"))
    )
    expected = {"wasp/later.png": ("bee",), "junk/later.png": None}
    expected |= {"ant/000.png": ("bee",), "junk/000.png": ("Formica",)}
    assert {file: prepared(project)[file][1] for file in expected} == expected
    with pytest.raises(HalftoneError, match=r"data\.rename: unknown class 'wsap' \(did you mean 'wasp'"):
        project.run(photos, rename={"wsap": "bee"})


def test_rename_takes_numbers_and_several_labels_an_image(project, photos):
    cells = ["1;2", "2;3", "3", "1", "4;1"] * 4
    write_pictures(photos, FLAT[:20])
    lines(photos, "labels.csv", [("file", "label"), *zip(FLAT, cells, strict=False)])
    project.run(photos, label_separator=";", rename={2: 1, 3: None})
    assert [prepared(project)[name][1] for name in FLAT[:5]] == [("1",), ("1",), None, ("1",), ("1", "4")]


@pytest.mark.parametrize("name", ["ant", "bee", "a;b", "[]", "=1+1", 'é, "x"'])
def test_a_written_cell_reads_back_as_its_class_though_classes_swap_names(project, photos, name):
    write_pictures(photos, FLAT[:4])
    project.run(
        photos, corrections=fixes((FLAT[0], "ant"), (FLAT[1], "bee")), rename={"ant": "bee", "bee": "ant"}
    )
    labels = GivenLabels.load(PREPARED_DIR / LABELS_FILE)
    content = csv_text(["file", "label"], [(FLAT[2], labels.cell([name]))]).encode()
    assert labels.resolve(FLAT[2], "train", labels.read_corrections(content, "a.csv")[FLAT[2]]).names == (
        name,
    )


UPLOADS = {
    "/data/upload/7/0a1b2c3d-IMG_7_2.png": ("unlabelled/IMG 7 (2).png", "bee"),
    "/data/local-files/?d=my%20photos/ant/001.png": ("ant/001.png", "bee"),
    "s3://bucket/set/unlabelled/%C3%A9.png": ("unlabelled/é.png", "wasp"),
    "/data/local-files/?d=my%20photos/bee/001.png": ("bee/001.png", ""),
}
TASKS = [(n, address, label) for n, (address, (_, label)) in enumerate(UPLOADS.items())]
EXPORTS = {
    "export.json": json.dumps(
        [{"id": n, "data": {"image": url}, "annotations": [answer([x])] if x else []} for n, url, x in TASKS]
    ),
    "min.json": json.dumps([{"image": url, "id": n, "annotation_id": n, "choice": x} for n, url, x in TASKS]),
    "export.csv": csv_text(
        ["annotation_id", "annotator", "created_at", "id", "image", "insect", "lead_time", "suggested"],
        [(n, 1, "2024-03-01", n, url, x, 2.5, "ant") for n, url, x in TASKS],
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_label_studio_s_export_is_read_as_corrections(project, photos, name):
    write_folders(photos, {"ant": 4, "bee": 4})
    write_pictures(photos, [file for file, _ in UPLOADS.values()])
    project.run(photos, corrections=str(write(Path(name), EXPORTS[name])))
    assert [project.listed()[file] for file, _ in UPLOADS.values()] == [["bee"], ["bee"], ["wasp"], ["bee"]]


def test_suggestions_are_never_read_as_answers(project, photos):
    write_pictures(photos, FLAT)
    rows, header = (
        [(FLAT[0], "ant", 0.6, "bee"), (FLAT[1], "ant", 0.5, "")],
        ["file", "suggested", "probability"],
    )
    report = project.run(photos, corrections=fixes(*rows, header=[*header, "label"]))
    assert (project.listed(), report.unlabelled) == ({FLAT[0]: ["bee"]}, 39)
    with pytest.raises(HalftoneError, match="needs the columns `file` and `label`"):
        project.run(photos, corrections=fixes(*(row[:3] for row in rows), header=header))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            b"file,label\n<<<<<<< HEAD\nIMG_00.png,a\n=======\nIMG_00.png,b\n>>>>>>> x\n",
            "line 2 .* merge conflict",
        ),
        (b'file,label\nIMG_00.png,"a\nIMG_01.png,b\n', "line 2: .* quote left open"),
        (b"file,label\nIMG_00.png,a,b\n", "line 2 has more cells than the header"),
        (b"file,label\nIMG_00.png,caf\xe9\n", "not in the encoding UTF-8"),
        (b"file,label\nIMG_00.png,a\nIMG_0", "line 3: 'IMG_0' is no image"),
        (b"file,label\nIMG_00.png,a\nIMG_01.png", "line 3 .* cut short"),
        (b"file,label\nIMG_00.png,a\n" + bytes(64), "zero bytes"),
        (b"file,label\nIMG_00.png,a\nIMG_00.png,b\n", "line 3 contradicts line 2"),
    ],
)
def test_damage_to_the_corrections_is_named(project, photos, content, cause):
    write_pictures(photos, FLAT[:3])
    with pytest.raises(HalftoneError, match=f"corrections.csv .*{cause}"):
        project.run(photos, corrections=str(write(Path("corrections.csv"), content)))


def test_the_search_for_copies_runs_again_only_for_other_images(project, photos, monkeypatch):
    write_folders(photos, {"ant": 5, "bee": 5})
    searches, search = [], families.find_families
    monkeypatch.setattr(families, "find_families", lambda *given: searches.append(1) or search(*given))
    project.run(photos, corrections=fixes())
    project.run(photos, corrections=fixes(("ant/000.png", "bee")))
    assert len(searches) == 1
    write(photos / "ant/000.png", encoded(picture("ant/001.png")[:, ::-1]))
    assert project.run(photos).altered_copies == 1 and len(searches) == 2
