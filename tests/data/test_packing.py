import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from halftone.core.errors import HalftoneError
from halftone.data.images.decode import read_image, shrink
from halftone.data.images.files import find_images
from halftone.data.packed import SPLITS, Encoding
from halftone.data.prepare import conversion, packing
from tests.data.datasets import encoded, picture, snapshot, write, write_folders


@pytest.fixture
def mixed_sizes(photos):
    """Smooth JPEGs: half at the size of 80 that the tests store, half larger."""
    for label in "ab":
        for n in range(16):
            size = (100, 80) if n % 2 else (120, 180)
            smooth = Image.fromarray(picture((label, n), 4, 4)).resize(size, Image.Resampling.BICUBIC)
            write(photos / label / f"{n}.jpg", encoded(smooth, "JPEG"))
    return photos


@pytest.mark.parametrize("storage", ["raw", "jpeg", "auto"])
def test_held_out_images_are_exactly_what_prediction_will_see(project, mixed_sizes, storage):
    # Copies follow their originals to other splits than their own pixels led decoding to expect.
    for n in range(10, 16):
        Image.open(mixed_sizes / f"a/{n}.jpg").save(mixed_sizes / f"a/{n}-copy.jpg", quality=50)
    project.run(mixed_sizes, stored_size=80, storage=storage, val_fraction=0.3)
    expected = [shrink(read_image(path), 80) for path in find_images(mixed_sizes)]
    for name in SPLITS:
        split = project.split(name)
        for pixels in map(split.pixels, range(len(split))):
            error = min(np.abs(pixels - e.astype(int)).mean() for e in expected if e.shape == pixels.shape)
            assert error <= (3 if (name, storage) == ("train", "jpeg") else 0)


def test_auto_storage_loses_something_only_in_large_sets_of_large_images(project, mixed_sizes, monkeypatch):
    def encodings(**data):
        project.run(mixed_sizes, test_fraction=0.5, **data)
        return [set(project.split(name).index["encoding"]) for name in ("train", "test")]

    lossless = {Encoding.JPEG, Encoding.ORIGINAL}
    assert encodings(stored_size=80) == [lossless, lossless]
    monkeypatch.setattr(conversion, "RAW_LIMIT_BYTES", 10_000)
    assert encodings(stored_size=80) == [{Encoding.JPEG}, lossless]
    assert encodings(stored_size=32) == [{Encoding.RAW}, {Encoding.RAW}]


def test_sizes_are_described(project, mixed_sizes):
    project.run(mixed_sizes, stored_size=40, image_size=60)
    info = project.split("train").info
    assert (info.stored_size, info.native_size, info.uniform) == (69, 69, False)


def test_each_image_is_decoded_once(project, mixed_sizes, monkeypatch):
    decoded = []
    decode = conversion.open_image
    monkeypatch.setattr(conversion, "open_image", lambda *given: decoded.append(given[0]) or decode(*given))
    project.run(mixed_sizes, stored_size=80, storage="jpeg")
    assert len(decoded) == len(set(decoded)) == 32


@pytest.mark.parametrize("storage", ["auto", "jpeg"])
def test_a_new_photo_is_all_that_is_decoded_and_changes_few_shards(
    project, mixed_sizes, monkeypatch, storage
):
    project.run(mixed_sizes, stored_size=80, storage=storage)
    before, decoded, decode = snapshot("data/prepared"), [], conversion.open_image
    new = write(mixed_sizes / "a/10b.jpg", encoded(picture("new", 90, 90), "JPEG")).read_bytes()
    monkeypatch.setattr(conversion, "open_image", lambda *given: decoded.append(given[0]) or decode(*given))
    project.run(mixed_sizes, stored_size=80, storage=storage)
    after = snapshot("data/prepared")
    assert decoded == [new]
    assert (
        1
        <= sum(name.endswith(".bin") and content not in before.values() for name, content in after.items())
        <= 2
    )

    # Whatever this machine has kept, or half kept, changes no byte and no pixel.
    pixels = project.contents()
    for path in (path for path in Path(".work").rglob("*") if path.is_file()):
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    assert project.contents() == pixels
    project.run(mixed_sizes, stored_size=80, storage=storage)
    assert snapshot("data/prepared") == after and len(decoded) == 1 + 33


def test_photos_are_stored_in_no_more_than_their_own_size_and_lose_nothing(project, mixed_sizes):
    write(mixed_sizes / "a/large.bmp", encoded(picture("large", 200, 300), "BMP"))
    project.run(mixed_sizes, stored_size=80, storage="raw")
    raw = project.contents()
    project.run(mixed_sizes, stored_size=80)
    shutil.rmtree(".work")  # as on a colleague's machine
    assert project.contents() == raw
    stored = sum(path.stat().st_size for path in Path("data/prepared").glob("*.bin"))
    assert stored < sum(map(len, snapshot(mixed_sizes).values()))


def test_a_limit_that_leaves_a_class_out_of_train_gets_a_note(project, photos):
    write_folders(photos, {"a": 9, "b": 9, "c": 9})
    assert any(note.startswith("No training images of") for note in project.run(photos, limit=2).notes)


def test_shards_are_bounded_and_stale_ones_removed(project, photos, monkeypatch):
    write_folders(photos, {"a": 10, "b": 10})
    monkeypatch.setattr(packing, "FEWEST_IMAGES_A_SHARD", 2**31)
    project.run(photos)
    whole = project.contents()
    monkeypatch.setattr(packing, "SHARD_BYTES", 12 * 12 * 3 * 8)
    project.run(photos)
    assert [path.stat().st_size // 432 for path in sorted(Path("data/prepared").glob("*.bin"))] == [8, 8, 4]
    assert project.contents() == whole
    project.run(photos, limit=2)
    assert len(list(Path("data/prepared").glob("*.bin"))) == 1


def test_limit_comes_after_splitting(project, photos):
    write_folders(photos, {"a": 40, "b": 15})
    project.run(photos)
    whole = project.contents()
    report = project.run(photos, limit=4, split_seed=0)
    assert report.class_counts["train"] == [2, 2]
    assert max(report.images.values()) == 4
    assert project.contents().items() < whole.items()
    assert report.params == {"dataset": str(photos), "limit": 4, "data": {"split_seed": 0}}


def test_an_empty_split_still_has_an_index(project, photos):
    write_folders(photos, {"a": 5, "b": 5})
    project.run(photos, val_fraction=0)
    assert len(project.split("val")) == 0


def test_digests_follow_the_source_not_the_storage(project, mixed_sizes):
    def digests(**data):
        project.run(mixed_sizes, **data)
        return project.split("test").info.digests

    assert digests() == digests(stored_size=32, storage="jpeg")
    assert digests()["test"] != digests(split_seed=1)["test"]


def test_a_file_changed_after_download_is_refused(project, photos):
    write_folders(photos, {"a": 3, "b": 3})
    project.configure(photos, on_bad_image="skip")
    project.download()
    write(photos / "a/000.png", encoded(picture("other")))
    with pytest.raises(HalftoneError, match=r"000\.png changed after the download stage"):
        project.preprocess()
