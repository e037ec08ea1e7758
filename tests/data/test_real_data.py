import csv
import hashlib
import io
import tarfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from halftone.data.images.decode import decode_image
from halftone.data.images.files import find_images
from tests.data.datasets import encoded, write

TEST_BATCH_MD5 = "803d5f7f4d78ea53de84dbe85f74fb6d"
FIRST_BATCH_MD5 = "5dd7e06a14cb22eb9f671a540d1b7c25"


def as_batch(labels, images):
    planes = np.stack(images).transpose(0, 3, 1, 2).reshape(len(labels), -1)
    return np.column_stack([np.array(labels, np.uint8), planes]).tobytes()


def md5_as_batch(split):
    return hashlib.md5(as_batch(split.labels, [split.pixels(row) for row in range(len(split))])).hexdigest()


@pytest.mark.slow
def test_cifar10_parquet_gives_the_official_test_batch(project, real_data):
    report = project.run(real_data / "cifar10")
    assert report.class_counts == {"train": [4500] * 10, "val": [500] * 10, "test": [1000] * 10}
    assert report.classes[:2] == ["airplane", "automobile"]
    assert md5_as_batch(project.split("test")) == TEST_BATCH_MD5


@pytest.mark.slow
def test_official_cifar10_batches_survive_packing(project, real_data, photos):
    for name, part in (("data_batch_1", "train-00000-of-00005"), ("test_batch", "test-00000-of-00001")):
        table = pq.read_table(real_data / f"cifar10/{part}.parquet").to_pydict()
        images = [decode_image(cell["bytes"]).pixels for cell in table["img"]]
        write(photos / f"cifar-10-batches-bin/{name}.bin", as_batch(table["label"], images))
    project.run(photos, val_fraction=0)
    assert md5_as_batch(project.split("train")) == FIRST_BATCH_MD5
    assert md5_as_batch(project.split("test")) == TEST_BATCH_MD5


def spoilt(path, number):
    """The same photo as some other program would have saved it: an extension, and the content."""
    with Image.open(path) as opened:
        image = opened.convert("RGB")
    sideways = Image.Exif()
    sideways[0x0112] = 6
    forms = [
        lambda: (".JPG", path.read_bytes()),
        lambda: (".png", path.read_bytes()),
        lambda: ("", path.read_bytes()),
        lambda: (".jpg", encoded(image.convert("CMYK"), "JPEG", quality=95)),
        lambda: (".jpeg", encoded(image.rotate(90, expand=True), "JPEG", quality=95, exif=sideways)),
        lambda: (".jpg", encoded(image.convert("RGBA"), compress_level=1)),
        lambda: (".GIF", encoded(image.quantize(method=Image.Quantize.FASTOCTREE), "GIF")),
        lambda: (".tif", encoded(np.asarray(image.convert("L")).astype(np.uint16) * 257, "TIFF")),
    ]
    return forms[number % len(forms)]()


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["folders", pytest.param("table", marks=pytest.mark.long)])
def test_a_messy_copy_gives_the_same_classes_and_counts(project, real_data, tmp_path, photos, layout):
    archive = real_data / "imagenette-160-subset.tgz"
    # A cut split follows the pixels, which saving with loss changes.
    clean = project.run(archive, val_fraction=0)
    clean_test = project.split("test")
    greys = [np.asarray(clean_test.image(row).convert("L"), int) for row in range(len(clean_test))]
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path / "clean", filter="data")

    root, rows = photos / "export (1)", ["Photo survey;;;", "", "Photo;Class;Set;Légende"]
    for number, path in enumerate(find_images(tmp_path / "clean")):
        label, split = path.parent.name, {"train": "Training", "val": "VALID"}[path.parents[1].name]
        folder = root / split / label if layout == "folders" else root / "all"
        suffix, content = spoilt(path, number)
        write(folder / f"{path.stem}{suffix}", content)
        rows.append(f"{path.stem};{label};{split};été")
        if number % 100 == 0:
            write(folder / f"._{path.name}", bytes(80))
            write(folder / f".ipynb_checkpoints/{path.name}", content)
            write(photos / f"__MACOSX/{label}/{path.name}", content)
            write(folder / "Thumbs.db", bytes(80))
            write(folder / f"cut {number}.jpg", path.read_bytes()[:2000])
    write(root / "README.txt", "Photos")
    if layout == "table":
        write(root / "labels.csv", "\r\n".join(rows).encode("utf-8-sig"))

    messy = project.run(photos, on_bad_image="skip", val_fraction=0)
    assert (messy.classes, messy.class_counts) == (clean.classes, clean.class_counts)
    assert messy.images["test"] == 500
    # A file without a row is an unlabelled photo, so it is decoded too.
    assert (messy.skipped, messy.files_without_rows) == (25, 25 if layout == "table" else 0)
    if layout == "folders":
        test = project.split("test")
        for row, grey in enumerate(greys):
            assert np.abs(np.asarray(test.image(row).convert("L")) - grey).mean() < 10


@pytest.mark.slow
def test_the_coffee_leaves_have_several_labels_each(project, real_data):
    if not (archive := real_data / "coffee-leaves.tgz").is_file():
        pytest.skip("no coffee leaves")
    columns = ["miner", "rust", "phoma", "cercospora"]
    project.run(archive, label_column=columns)
    with tarfile.open(archive) as content:
        rows = list(csv.DictReader(io.TextIOWrapper(content.extractfile("coffee/dataset.csv"))))
    expected = {f"coffee/leaf/{row['id']}.jpg": sorted(c for c in columns if row[c] == "1") for row in rows}
    listed = project.listed()
    assert len(listed) > 1000 and listed.items() <= expected.items()
