import gzip
import json
import os
import pickle
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from halftone.core.errors import HalftoneError
from tests.data.datasets import encoded, picture, write

IMAGES = np.stack([picture(n, 32, 32) for n in range(26)])
LABELS = np.arange(26, dtype=np.uint8) % 2
PARTS = {"train": slice(0, 20), "test": slice(20, 26)}
NAMES = ["zebra", "ant"]


def assert_read_back(project, report, images=IMAGES):
    assert report.classes == NAMES
    assert report.class_counts == {"train": [9, 9], "val": [1, 1], "test": [3, 3]}
    test = project.split("test")
    assert np.array_equal([test.pixels(row) for row in range(6)], images[20:])
    assert test.labels.tolist() == LABELS[20:].tolist()
    assert (test.info.uniform, test.info.native_size) == (True, 32)


def idx(values):
    return struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape) + values.tobytes()


@pytest.fixture
def idx_folder(photos):
    for prefix, rows in zip(("train", "t10k"), PARTS.values(), strict=True):
        for name, values in (("images-idx3", IMAGES[rows, ..., 0]), ("labels-idx1", LABELS[rows])):
            write(photos / f"raw/{prefix}-{name}-ubyte", idx(values))
            write(photos / f"raw/{prefix}-{name}-ubyte.gz", gzip.compress(idx(values)))
    write(photos / "classes.txt", "zebra\r\nant\r\n")
    return photos


def test_idx_files(project, idx_folder):
    assert_read_back(project, project.run(idx_folder), IMAGES[..., :1].repeat(3, axis=3))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(IMAGES[:20, ..., 0])[:-1], "is cut short"),
        (gzip.compress(idx(IMAGES[:20, ..., 0]))[:-4], "is cut short"),
        (idx(IMAGES[:19, ..., 0]), "holds 19 images, but .* 20 labels"),
        (b"<html></html>", "is no IDX file"),
    ],
    ids=["short", "short gzip", "fewer images", "a web page"],
)
def test_damaged_idx_files(project, idx_folder, content, message):
    write(idx_folder / "raw/train-images-idx3-ubyte", content)
    with pytest.raises(HalftoneError, match=f"train-images-idx3-ubyte {message}"):
        project.run(idx_folder)


def planes(rows):
    return IMAGES[rows].transpose(0, 3, 1, 2).reshape(-1, 3072)


def test_cifar10_binary(project, photos):
    for name, rows in zip(("data_batch_1", "test_batch"), PARTS.values(), strict=True):
        write(photos / f"{name}.bin", np.column_stack([LABELS[rows], planes(rows)]).tobytes())
    write(photos / "batches.meta.txt", "zebra\nant\n\n")
    assert_read_back(project, project.run(photos))
    write(photos / "test_batch.bin", bytes(5000))
    with pytest.raises(HalftoneError, match=r"test_batch\.bin is cut short"):
        project.run(photos)


def test_cifar100_binary_has_fine_and_coarse_labels(project, photos):
    for name, rows in PARTS.items():
        write(
            photos / f"{name}.bin", np.column_stack([1 - LABELS[rows], LABELS[rows], planes(rows)]).tobytes()
        )
    write(photos / "fine_label_names.txt", "zebra\nant\n")
    write(photos / "coarse_label_names.txt", "insect\nmammal\n")
    assert_read_back(project, project.run(photos))
    project.run(photos, label_column="coarse_label")
    assert project.contents()[IMAGES[20].tobytes()] == ("test", "mammal")


def python2_pickle(rows):
    """As the published batches are: text and bytes are one type, and NumPy's module has its old name."""

    def text(content):
        return b"T" + struct.pack("<I", len(content)) + content

    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    empty = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    shape = b"K" + bytes([len(LABELS[rows])]) + b"M\x00\x0c\x86"
    array = empty + b"(K\x01" + shape + dtype + b"\x89" + text(planes(rows).tobytes()) + b"tb"
    labels = b"](" + b"".join(b"K" + bytes([label]) for label in LABELS[rows]) + b"e"
    return b"\x80\x02}(" + text(b"data") + array + text(b"labels") + labels + b"u."


@pytest.mark.parametrize("protocol", ["python 2", 2, 4, 5])
def test_cifar10_python(project, photos, protocol):
    for name, rows in zip(("data_batch_1", "test_batch"), PARTS.values(), strict=True):
        batch = {b"data": planes(rows), b"labels": LABELS[rows].tolist()}
        write(
            photos / name, python2_pickle(rows) if protocol == "python 2" else pickle.dumps(batch, protocol)
        )
    write(photos / "batches.meta", pickle.dumps({"label_names": NAMES}))
    assert_read_back(project, project.run(photos))


def test_cifar100_python(project, photos):
    for name, rows in PARTS.items():
        write(photos / name, pickle.dumps({"data": planes(rows), "fine_labels": LABELS[rows].tolist()}))
    write(photos / "meta", pickle.dumps({"fine_label_names": NAMES}))
    assert_read_back(project, project.run(photos))


def test_pickled_code_is_not_run(project, photos, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write(photos / "data_batch_1", pickle.dumps({"data": MakesFolder()}))
    with pytest.raises(HalftoneError, match=r"data_batch_1 is no CIFAR batch: it asks to run \w+\.mkdir"):
        project.run(photos)
    assert not (tmp_path / "ran").exists()


def write_parquet(path, columns, features=None):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=7)
    return path


def test_hugging_face_parquet(project, photos):
    features = {name: {"_type": "ClassLabel", "names": NAMES} for name in ("fine_label", "coarse_label")}
    for name, rows in PARTS.items():
        cells = [{"bytes": encoded(image), "path": None} for image in IMAGES[rows]]
        columns = {"img": cells, "coarse_label": 1 - LABELS[rows], "fine_label": LABELS[rows]}
        write_parquet(photos / f"data/{name}-00000-of-00001.parquet", columns, features)
    assert_read_back(project, project.run(photos))


def test_one_plain_parquet_file(project, tmp_path):
    columns = {
        "photo": [encoded(image) for image in IMAGES[:25]] + [b"broken"],
        "kind": [None] + [NAMES[label] for label in LABELS[1:]],
        "site": [n // 5 for n in range(26)],
    }
    path = write_parquet(tmp_path / "all.parquet", columns)
    with pytest.raises(HalftoneError, match=r"'kind', 'site'\. Set data\.label_column"):
        project.run(path)
    report = project.run(path, group_column="site", on_bad_image="skip")
    assert (report.classes, report.skipped, report.unlabelled) == (["ant", "zebra"], 1, 1)
    contents = project.contents()
    assert len({(n // 5, contents[IMAGES[n].tobytes()][0]) for n in range(1, 25)}) == 5
    write(path, path.read_bytes()[:-20])
    with pytest.raises(HalftoneError, match=r"all\.parquet is cut short"):
        project.run(path)


def rows_of(labels):
    return {"image": [encoded(image) for image in IMAGES[: len(labels)]], "label": labels}


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ("cropped/train-0.parquet", "several sets of parquet"),
        ("full/extra-0.parquet", "none of train, val and test"),
    ],
)
def test_parquet_files_that_do_not_belong_together_are_refused(project, photos, extra, words):
    for name in ("full/train-0.parquet", "full/test-0.parquet", extra):
        write_parquet(photos / name, rows_of(["a", "b"] * 4))
    with pytest.raises(HalftoneError, match=words):
        project.run(photos)
    assert sum(project.run(photos, exclude=[extra]).images.values()) == 16


def test_parquet_with_lists_of_labels_is_multi_label(project, photos):
    write_parquet(photos / "train.parquet", rows_of([["a"], ["a", "b"], [], ["b"]] * 5))
    assert sum(project.run(photos).images.values()) == 20
    assert sorted(map(len, project.listed().values())) == [0] * 5 + [1] * 10 + [2] * 5
