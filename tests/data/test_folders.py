import os
import shutil

import pytest

from halftone.core.errors import HalftoneError
from tests.data.datasets import encoded, picture, snapshot, write, write_folders, write_pictures


def test_class_folders_are_labelled_split_and_left_untouched(project, photos):
    names = {f"{label}/{n}.png": label for label in ("10", "2", "[red]é") for n in range(12)}
    write_pictures(photos, names)
    before = snapshot(photos)
    report = project.run(photos)
    assert report.classes == ["2", "10", "[red]é"]
    assert project.labels_of(names) == names
    assert all(report.images.values())
    assert snapshot(photos) == before


@pytest.mark.parametrize(
    ("folders", "test_folder", "val_folder"),
    [
        (["train", "val", "test"], "test", "val"),
        (["wrap/per/Train", "wrap/per/VALIDATION", "wrap/per/Test"], "wrap/per/Test", "wrap/per/VALIDATION"),
        (["train", "valid"], "valid", None),
        (["train", "test"], "test", None),
        (["val", "test"], "test", None),
        (["seg_train/seg_train", "seg_test/seg_test"], "seg_test/seg_test", None),
        (["train"], None, None),
        (["test"], None, None),
    ],
)
def test_split_folders(project, photos, folders, test_folder, val_folder):
    write_folders(photos, {f"{folder}/{label}": 6 for folder in folders for label in ("cat", "dog")})
    report = project.run(photos)
    assert report.classes == ["cat", "dog"]
    assert sum(report.images.values()) == 12 * len(folders)
    assert all(report.images.values())
    contents = project.contents()
    for split, folder in (("test", test_folder), ("val", val_folder)):
        if folder:
            assert report.images[split] == 12
            assert contents[picture(f"{folder}/dog/003.png").tobytes()] == (split, "dog")


def test_a_class_may_be_called_train(project, photos):
    write_folders(photos, {"bus": 4, "train": 4, "test": 4})
    assert project.run(photos).classes == ["bus", "test", "train"]


def test_splits_may_lie_within_the_classes(project, photos):
    write_folders(photos, {"cat/train": 5, "cat/test": 2, "dog/train": 5, "dog/test": 3})
    assert project.run(photos).class_counts["test"] == [2, 3]


def test_pictures_beside_the_splits_are_left_out_and_reported(project, photos):
    write_folders(photos, {f"set/{split}/{label}": 4 for split in ("train", "val") for label in "ab"})
    write_folders(photos, {"set/test": 3, "docs": 1})
    report = project.run(photos)
    assert (report.classes, report.images["test"], report.ignored_files) == (["a", "b"], 8, 4)
    assert any("docs/000.png" in note for note in report.notes)


def test_a_class_missing_from_a_split_shifts_no_label(project, photos):
    write_folders(photos, {"train/a": 5, "train/b": 5, "train/c": 5, "test/c": 2})
    (photos / "test/a").mkdir()
    report = project.run(photos)
    assert project.split("test").labels.tolist() == [2, 2]
    assert "No test images of: a, b." in report.notes


def test_a_class_missing_from_train_is_refused(project, photos):
    write_folders(photos, {"train/cat": 3, "train/dog": 3, "val/Cat": 1})
    with pytest.raises(HalftoneError, match=r"'Cat' \(as in val/Cat/000.png; did you mean 'cat'"):
        project.run(photos)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"train/cat": 3, "test/cat": 3}, "only the class 'cat'"),
        ({"a": 1, "b": 1}, "no image is left for the test split"),
    ],
)
def test_data_that_cannot_train_a_classifier_is_refused(project, photos, counts, message):
    write_folders(photos, counts)
    with pytest.raises(HalftoneError, match=message):
        project.run(photos)


def test_a_folder_without_images_is_refused(project, photos):
    write(photos / "notes.txt", "soon")
    with pytest.raises(HalftoneError, match=r"found no images.*notes\.txt"):
        project.run(photos)


def test_tiny_classes_go_to_train_first(project, photos):
    write_folders(photos, {"one": 1, "two": 2, "many": 30})
    report = project.run(photos)
    assert report.class_counts["train"][1:] == [1, 1]
    assert report.class_counts["test"][1:] == [0, 1]
    assert "Fewer than 5 training images of: one, two." in report.notes


def test_bad_images_are_all_listed_and_can_be_skipped(project, photos, capsys):
    write_folders(photos, {"a": 5, "b": 5})
    project.run(photos)
    prepared = snapshot("data/prepared")
    bad = [f"a/cut{n}.jpg" for n in range(12)]
    for name in bad:
        write(photos / name, encoded(picture(name, 64, 64), "JPEG")[:1200])
    (photos / "b/link.jpg").symlink_to("nowhere")
    bad.append("b/link.jpg")

    with pytest.raises(HalftoneError, match=r"data\.on_bad_image=skip") as refusal:
        project.run(photos)
    assert all(name in str(refusal.value) for name in bad)
    assert snapshot("data/prepared") == prepared

    assert project.run(photos, on_bad_image="skip").skipped == 13
    output = capsys.readouterr().err
    assert all(name in output for name in bad)
    assert snapshot("data/prepared") == prepared


def test_copies_leaks_and_conflicts_are_counted(project, photos):
    write_folders(photos, {"train/a": 6, "train/b": 6, "test/a": 2, "test/b": 2})
    write(photos / "train/a/same pixels.bmp", encoded(picture("train/a/000.png"), "BMP"))
    shutil.copy(photos / "train/a/001.png", photos / "train/b/other label.png")
    shutil.copy(photos / "train/b/002.png", photos / "test/b/leak.png")
    report = project.run(photos, val_fraction=0)
    assert (report.duplicates, report.leaks, report.label_conflicts) == (3, 1, 1)
    assert report.examples.leaks == ["test/b/leak.png (test) = train/b/002.png (train)"]
    assert report.images == {"train": 14, "val": 0, "test": 5}


def test_splits_made_here_keep_copies_together(project, photos):
    write_folders(photos, {"a": 20, "b": 20})
    project.run(photos)
    before = project.contents()
    for path in list(photos.rglob("*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    report = project.run(photos)
    assert (report.duplicates, report.leaks) == (40, 0)
    assert project.contents() == before


def test_adding_photos_moves_no_others(project, photos):
    write_folders(photos, {"a": 30, "b": 30})
    project.run(photos)
    before = project.contents()
    write_folders(photos, {"a": 55, "b": 31, "new": 10})
    project.run(photos)
    assert before.items() < project.contents().items()


def test_names_in_any_bytes_or_normal_form(project, photos):
    write_folders(photos, {"train/caf\u00e9": 3, "train/tea": 3, "test/cafe\u0301": 1})
    write(photos / "train/tea" / os.fsdecode(b"100%41 \xe9.png"), encoded(picture(1)))
    report = project.run(photos)
    assert (report.classes, sum(report.images.values())) == (["café", "tea"], 8)
