"""Layouts of public sets and labelling tools are read rightly, or stop with advice that does so."""

import json
import re
import shutil
import textwrap
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from halftone.core.errors import HalftoneError
from halftone.core.params import parse_yaml
from tests.data.datasets import encoded, picture, write, write_folders, write_pictures

KINDS = ("moth", "wasp", "crane fly")
# (number, label, split)
SET = [(n, KINDS[n % 3], "test" if n >= 24 else "train") for n in range(33)]


def advice(project, dataset, **data):
    """The stop's cause, and each block that it offers, read as a user would paste it."""
    with pytest.raises(HalftoneError) as stop:
        project.run(dataset, **data)
    cause, *blocks = str(stop.value).split("\n\n")
    pairs = (block.split(":\n", 1) for block in blocks)
    return cause, {why: parse_yaml(f"data:\n{block}", "advice")["data"] for why, block in pairs}


def follow(project, dataset, cause, reading, **data):
    said, readings = advice(project, dataset, **data)
    assert re.search(cause, said), said
    (chosen,) = [block for why, block in readings.items() if reading in why]
    return project.run(dataset, **data, **chosen)


def put(root, path, number):
    write(root / path, encoded(picture(number)))
    return path


def lines(root, path, rows, separator=","):
    write(root / path, "".join(separator.join(map(str, row)) + "\n" for row in rows))


def split_folders(root, items, style):
    for n, label, split in items:
        put(root, f"{style.split(split)}/{label}/{style.name(n)}", n)


def splits_within_classes(root, items, style):
    for n, label, split in items:
        put(root, f"{label}/{style.split(split)}/{style.name(n)}", n)


def table_with_a_split_column(root, items, style):
    rows = [(style.cell(put(root, f"all/{style.name(n)}", n)), label, split) for n, label, split in items]
    lines(root, "index.csv", [("photo", "label", "subset"), *style.order(rows)], style.separator)


def table_for_each_split(root, items, style):
    for part in ("train", "test"):
        rows = [
            (style.cell(put(root, f"all/{style.name(n)}", n)), label)
            for n, label, split in items
            if split == part
        ]
        lines(root, f"{style.split(part)}.csv", [("photo", "kind"), *style.order(rows)], style.separator)


def one_table_over_split_folders(root, items, style):
    rows = [(style.cell(put(root, f"{style.split(s)}/{style.name(n)}", n)), label) for n, label, s in items]
    lines(root, "index.csv", [("photo", "kind"), *style.order(rows)], style.separator)


def folders_and_a_table_for_test(root, items, style):
    split_folders(root, [item for item in items if item[2] == "train"], style)
    rows = [
        (style.cell(put(root, f"{style.split(s)}/images/{style.name(n)}", n)), label, n % 2, 7)
        for n, label, s in items
        if s == "test"
    ]
    lines(root, f"{style.split('test')}/boxes.txt", style.order(rows), "\t")


def folders_and_split_lists(root, items, style):
    for part in ("train", "test"):
        paths = [
            put(root, f"images/{label}/{style.name(n)}", n) for n, label, split in items if split == part
        ]
        lines(root, f"meta/{style.split(part)}.txt", style.order([(style.cell(path),) for path in paths]))


def folders_and_a_split_column(root, items, style):
    rows = [(style.cell(put(root, f"{label}/{style.name(n)}", n)), int(s == "test")) for n, label, s in items]
    lines(root, "index.csv", [("photo", "is_test"), *style.order(rows)], style.separator)


def json_lines(root, items, style):
    for part in ("train", "test"):
        folder = root / style.split(part)
        records = [
            {"file_name": put(folder, style.name(n), n), "label": label} for n, label, s in items if s == part
        ]
        lines(folder, "metadata.jsonl", [(json.dumps(record),) for record in style.order(records)])


def one_hot(root, items, style):
    for part in ("train", "test"):
        folder = root / style.split(part)
        rows = [
            (put(folder, style.name(n), n), *(int(kind == label) for kind in KINDS))
            for n, label, s in items
            if s == part
        ]
        lines(folder, "_classes.csv", [("filename", *KINDS), *style.order(rows)], style.separator)


def numbers_and_a_file_of_names(root, items, style):
    write(root / "classes.txt", "\n".join(KINDS))
    for part in ("train", "test"):
        rows = [
            (put(root, f"all/{style.name(n)}", n), KINDS.index(label) + style.first)
            for n, label, s in items
            if s == part
        ]
        lines(root, f"{part}_list.txt", style.order(rows), "\t")


def labelling_tool(root, items, style):
    """Its own row numbers look like the files' names, and are in another order."""
    rows = [
        (row, f"/data/upload/3/{n * 7919:08x}-{quote(put(root / 'all', style.name(n), n))}", label, split)
        for row, (n, label, split) in enumerate(reversed(items))
    ]
    lines(root, "export.csv", [("id", "image", "choice", "split"), *style.order(rows)], style.separator)


FORMS = [
    *(split_folders, splits_within_classes, table_with_a_split_column, table_for_each_split),
    *(one_table_over_split_folders, folders_and_a_table_for_test, folders_and_split_lists),
    *(folders_and_a_split_column, json_lines, one_hot, numbers_and_a_file_of_names, labelling_tool),
]


class Style:
    def __init__(self, names="{}.png", splits="{}", cells="path", separator=",", reverse=False, first=0):
        self.name, self.split, self.cells = names.format, splits.format, cells
        self.separator, self.reverse, self.first = separator, reverse, first

    def cell(self, path):
        forms = {"name": path.rpartition("/")[2], "stem": path.removesuffix(".png")}
        forms |= {
            "windows": "C:\\set\\" + path.replace("/", "\\"),
            "url": f"http://host.invalid/{quote(path)}?v=1",
        }
        return forms.get(self.cells, path)

    def order(self, rows):
        return rows[::-1] if self.reverse else rows


def assert_is_the_set(project):
    found = project.contents()
    assert len(found) == len(SET)
    for n, label, split in SET:
        assert found[picture(n).tobytes()] == (split, label)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read_with_no_setting(project, photos, form):
    form(photos, SET, Style())
    project.run(photos, val_fraction=0)
    assert_is_the_set(project)


@settings(max_examples=120, suppress_health_check=list(HealthCheck))
@given(
    form=st.sampled_from(FORMS),
    style=st.builds(
        Style,
        names=st.sampled_from(["{}.png", "{:03}.png", "IMG_{}.png", "été {}.png"]),
        splits=st.sampled_from(["{}", "{}_images", "seg_{}", "{}ing"]),
        cells=st.sampled_from(["path", "name", "stem", "windows", "url"]),
        separator=st.sampled_from(",;\t"),
        reverse=st.booleans(),
        first=st.integers(0, 1),
    ),
    wrapper=st.sampled_from(["", "set", "blood test lab/v2"]),
    stray=st.sampled_from([None, "README.txt", "preview.png", "notes/sizes.csv"]),
    zipped=st.booleans(),
)
def test_one_set_in_any_form_gives_the_same_labels_and_splits_or_a_stop(
    project, photos, form, style, wrapper, stray, zipped
):
    shutil.rmtree(photos, ignore_errors=True)
    form(photos / wrapper, SET, style)
    if stray:
        write(
            photos / wrapper / stray, encoded(picture("stray")) if "png" in stray else "width,height\n12,12\n"
        )
    try:
        project.run(shutil.make_archive(photos, "zip", photos) if zipped else photos, val_fraction=0)
    except HalftoneError as stop:
        # Its numbers look like the names of numbered files.
        assert "sizes.csv" in str(stop)
        return
    assert_is_the_set(project)


def test_the_log_says_what_was_understood(project, photos, capsys):
    table_with_a_split_column(photos, SET, Style())
    project.run(photos)
    shown = capsys.readouterr().err
    assert "column 'label' of index.csv (files in column 'photo', splits from column 'subset')" in shown
    assert "Classes: crane fly, moth, wasp" in shown and "The val images are cut from the training" in shown


def test_a_class_called_train_may_have_folders_of_years(project, photos):
    write_folders(photos, {f"{kind}/{year}": 3 for kind in ("bus", "car", "train") for year in (2023, 2024)})
    assert project.run(photos).classes == ["bus", "car", "train"]


@pytest.mark.parametrize("classes", [("negative test", "positive test"), ("crash test", "toy train")])
def test_a_class_may_mention_a_split(project, photos, classes):
    write_folders(photos, dict.fromkeys(classes, 5))
    assert tuple(project.run(photos).classes) == classes


def test_a_folder_that_mentions_a_test_is_no_split(project, photos):
    paths = [put(photos, f"{'blood test lab' if n < 15 else 'clinic'}/{n}.png", n) for n in range(60)]
    lines(photos, "labels.csv", [("file", "label"), *((path, "ab"[n % 2]) for n, path in enumerate(paths))])
    project.run(photos)
    assert {row["split"] for row in project.rows() if "lab/" in row["file"]} > {"test"}


@pytest.mark.parametrize(
    ("folders", "cause", "reading", "classes", "images"),
    [
        ("bus/red bus/blue train/red train/blue", "may be split folders", "are the classes", "bus train", 16),
        ("extra/ant extra/bee train/ant train/bee", "may be split folders", "more training", "ant bee", 16),
        ("extra/ant extra/bee train/ant train/bee", "may be split folders", "left out", "ant bee", 8),
        ("ant bee all/ant all/bee", "repeats the class folders", "second copy", "ant bee", 8),
        ("ant bee all/ant all/bee", "repeats the class folders", "more images", "ant bee", 16),
        ("day1/ant day1/bee day2/ant day2/bee", "classes could be", "inner", "ant bee", 16),
        ("day1/ant day1/bee day2/ant day2/bee", "classes could be", "outer", "day1 day2", 16),
        ("train/ant train/bee val", "would be left out", "left out", "ant bee", 8),
        ("ant bee .", "would be left out", "left out", "ant bee", 8),
        ("a/train/x a/train/y a/test/x b/train/p b/train/q b/test/q", "their own splits", "If b", "p q", 12),
    ],
)
def test_folders_that_read_in_two_ways_stop_and_either_advice_works(
    project, photos, folders, cause, reading, classes, images
):
    write_folders(photos, dict.fromkeys(folders.split(), 4))
    report = follow(project, photos, cause, reading)
    assert (report.classes, sum(report.images.values())) == (classes.split(), images)


@pytest.mark.parametrize("spelling", [str, KINDS.index], ids=["names", "numbers"])
@pytest.mark.parametrize("reading", ["folders", "table"])
def test_a_table_that_contradicts_the_folders_stops(project, photos, reading, spelling):
    answers = {
        put(photos, f"{label}/{n}.png", n): spelling(KINDS[(n + (n % 5 == 0)) % 3]) for n, label, _ in SET
    }
    lines(photos, "answers.csv", [("path", "label"), *answers.items()])
    follow(project, photos, "disagree on 7 of 33", reading)
    assert project.listed() == {
        path: [str(answers[path]) if reading == "table" else path.split("/")[0]] for path in answers
    }


def test_a_list_of_test_images_alone_stops_and_can_leave_the_rest_to_train(project, photos):
    folders_and_split_lists(photos, SET, Style())
    (photos / "meta/train.txt").unlink()
    follow(project, photos, "24 of 33 images would be left out", "for training", val_fraction=0)
    assert_is_the_set(project)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("labels.csv", '"file,label\n{rows}', "line 1: a cell runs on"),
        ("labels.csv", 'file,label\n0.png,"a\n{rows}', "line 2: a cell runs on"),
        ("labels.jsonl", '{{"file": "0.png", "label": "a"}}\n{{"file": ', "line 2 is not valid JSON"),
        ("labels.csv", "file,label" + ",x" * 6000 + "\n{rows}", "over the limit of 5,000"),
    ],
    ids=["quote in the header", "quote in a row", "cut JSON", "too wide"],
)
def test_a_table_that_does_not_parse_is_never_passed_over_for_the_folders(project, photos, name, text, words):
    write_pictures(photos, [f"part{n % 2}/{n}.png" for n in range(12)])
    write(photos / name, text.format(rows="".join(f"{n}.png,{'ab'[n // 6]}\n" for n in range(12))))
    with pytest.raises(HalftoneError, match=words):
        project.run(photos)


@pytest.mark.parametrize("filler", ["0", "/", "a b "])
def test_a_huge_cell_does_no_harm(project, photos, filler):
    write_pictures(photos, [f"part{n % 2}/{n}.png" for n in range(12)])
    lines(
        photos,
        "labels.csv",
        [
            ("file", "label", "mask"),
            *((f"{n}.png", "ab"[n // 6], filler * 200_000 * (n == 3)) for n in range(12)),
        ],
    )
    assert project.run(photos).classes == ["a", "b"]


def test_file_names_that_fit_no_file_are_not_replaced_by_row_numbers(project, photos):
    write_pictures(photos, [f"{n}.png" for n in range(12)])
    lines(
        photos,
        "export.csv",
        [("id", "image", "label"), *((n, f"up/x~{11 - n}.png", "ab"[n % 2]) for n in range(12))],
    )
    assert re.search(r"such as 0\.png\. It names up/x~11\.png", advice(project, photos)[0])


@pytest.mark.parametrize(
    ("encoding", "classes"), [("cp1251", ["кошка", "пёс"]), ("cp1252", ["crème", "thé"])]
)
def test_a_code_page_is_never_guessed(project, photos, encoding, classes):
    rows = "".join(f"{put(photos, f'part{n // 4}/{n}.png', n)},{classes[n % 2]}\n" for n in range(8))
    write(photos / "labels.csv", f"file,label\n{rows}".encode(encoding))
    with pytest.raises(HalftoneError, match=r"labels\.csv is not .* UTF-8.*data\.labels_encoding"):
        project.run(photos)
    assert project.run(photos, labels_encoding=encoding).classes == classes
    write(photos / "labels.csv", f"file,label\n{rows}".encode("utf-8-sig"))
    for name in ("utf-8-sig", "UTF8"):
        assert project.run(photos, labels_encoding=name).classes == classes


def outline(number):
    mask = np.zeros((40, 40), np.uint8)
    mask[number % 9 : 25, 5:30] = 255
    return encoded(Image.fromarray(mask))


@pytest.mark.parametrize(
    "mask", ["{label}/{n}_seg.png", "{label}/masks/{n}.png", "ground truth/{label}/{n}.png"]
)
def test_masks_are_no_examples(project, photos, mask):
    for n, label, _ in SET:
        put(photos / "leaves_seg", f"{label}/{n}.png", n)
        write(photos / "leaves_seg" / mask.format(label=label, n=n), outline(n))
    report = project.run(photos)
    assert sum(report.images.values()) == 33 and len(report.classes) == 3 and "33 masks" in report.notes[0]


def test_photos_of_masks_and_classes_of_drawings_are_examples(project, photos):
    for n in range(8):
        write_pictures(photos, [f"mask/{n}.png", f"no mask/{n}.png", f"no mask/{n}_mask.png"])
        write(photos / f"drawing/{n}.png", outline(n))
    assert sum(project.run(photos).images.values()) == 32


def test_classes_in_file_names_are_offered(project, photos):
    write_pictures(photos, [f"train/{label}.{n}.jpg" for n, label, _ in SET])
    assert follow(project, photos, "two classes or more", "file names").classes == sorted(KINDS)


def test_altered_copies_of_one_photo_share_a_split(project, photos):
    write_pictures(photos, [f"{'ab'[n % 2]}/p{n}_jpg.rf.{copy}{n}.jpg" for n in range(30) for copy in "xyz"])
    project.run(photos)
    assert len({(row["file"].partition(".rf.")[0], row["split"]) for row in project.rows()}) == 30


def test_a_descriptor_holds_a_layout_for_a_folder(project, photos, tmp_path):
    folders_and_a_table_for_test(photos, SET, Style())
    write_pictures(photos, ["train/moth/thumbs/0.png", "train/wasp/old.PNG"])
    text = """
        folder: my photos
        exclude: [thumbs]
        layout:
        - {images: train, split: train}
        - {images: test, split: Test, table: boxes.txt, label_column: 2}
    """
    project.run(write(tmp_path / "set.yaml", textwrap.dedent(text)), exclude=["**/old.png"], val_fraction=0)
    assert_is_the_set(project)


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ({"images": "tran"}, "no folder tran"),
        ({"table": "index.tsv"}, "did you mean 'index.csv'"),
        ({"table": "index.csv", "label_column": "lable"}, "did you mean 'label'"),
        ({"label_column": "label"}, "label_column needs a table"),
        ({"label_pattern": "[a-z]+"}, "brackets around the label"),
    ],
)
def test_a_mistake_in_a_layout_is_named(project, photos, part, words):
    table_with_a_split_column(photos, SET, Style())
    with pytest.raises(HalftoneError, match=words):
        project.run(photos, layout=[part])


TAGS = {
    f"{n}.png": [kind for bit, kind in enumerate(("mold", "rust", "scab")) if n >> bit & 1] for n in range(32)
}


def test_columns_of_flags_are_several_labels(project, photos):
    write_pictures(photos, TAGS)
    rows = [
        (name, *(int(kind in tags) for kind in ("mold", "rust", "scab")), len(tags))
        for name, tags in TAGS.items()
    ]
    lines(photos, "labels.csv", [("file", "mold", "rust", "scab", "severity"), *rows])
    follow(project, photos, "label column could be any", "'mold', 'rust', 'scab'")
    assert project.listed() == TAGS
    project.run(photos, label_column=["Mold", "rust", "scab"])
    train = project.split("train")
    assert train.info.task == "multi_label"
    assert train.targets.tolist() == [
        [kind in TAGS[name] for kind in train.info.classes] for name in train.files.names
    ]
    with pytest.raises(HalftoneError, match=r"data\.task is single_label, but labels\.csv line"):
        project.run(photos, label_column=["mold", "rust"], task="single_label")


@pytest.mark.parametrize("separator", [" ", "|", ";"])
def test_tags_in_one_cell_are_several_labels(project, photos, separator):
    write_pictures(photos, TAGS)
    lines(
        photos,
        "labels.csv",
        [("file", "labels"), *((name, separator.join(tags)) for name, tags in TAGS.items())],
    )
    follow(project, photos, "multi-label", "several labels")
    assert project.listed() == TAGS
    project.run(photos, label_separator=separator)
    assert project.listed() == TAGS


def test_lists_and_repeated_rows_are_several_labels(project, photos):
    write_pictures(photos, TAGS)
    lines(
        photos,
        "labels.jsonl",
        [(json.dumps({"image": name, "labels": tags}),) for name, tags in TAGS.items()],
    )
    project.run(photos)
    assert project.listed() == TAGS
    (photos / "labels.jsonl").unlink()
    lines(
        photos,
        "labels.csv",
        [("file", "label"), *((name, tag) for name, tags in TAGS.items() for tag in tags or [""])],
    )
    project.run(photos, task="multi_label")
    assert project.listed() == TAGS
