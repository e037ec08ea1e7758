"""Decoding in processes: the same bytes as in one, each image once, and bounded memory."""

import hashlib
import io
import os
import shutil
import tarfile
import threading
import time
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from halftone.core.errors import HalftoneError
from halftone.core.pool import Pool
from halftone.data.prepare import conversion, decoding, parallel
from halftone.data.prepare.conversion import Converter, Job, Storage, encode
from halftone.data.prepare.decoding import DecodedSamples
from halftone.data.prepare.parallel import Load, process_map
from halftone.data.readers.samples import Findings, Sample
from halftone.data.sources.files import Spool
from tests.data.datasets import encoded, picture, snapshot, write, write_folders


@pytest.fixture
def pools(monkeypatch):
    """The pools that were started, on a machine of two cores."""
    started = []
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)
    monkeypatch.setattr(parallel, "Pool", lambda *given: started.append(Pool(*given)) or started[-1])
    return started


def always_use_processes(monkeypatch):
    for name in ("TRIAL_SECONDS", "WORTH_PROCESSES_SECONDS", "WORTH_SENDING_SECONDS"):
        monkeypatch.setattr(parallel, name, 0)
    monkeypatch.setattr(parallel, "_TASK_ITEMS", 2)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 8), st.sampled_from(["JPEG", "PNG"]))
def test_an_id_is_the_hash_of_the_upright_pixels(height, width, orientation, kind):
    (exif := Image.Exif())[0x0112] = orientation
    content = encoded(picture(1, height, width), kind, exif=exif)
    pixels = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    digest = Converter(Storage(16, "raw"))(Job(content, None, "train")).digest
    assert digest == hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()


@given(st.integers(1, 40), st.integers(1, 40))
def test_a_png_record_loses_nothing(height, width):
    content = encode(pixels := picture(1, height, width), None, False, "lossless").content
    Image.open(io.BytesIO(content)).verify()
    assert np.array_equal(Image.open(io.BytesIO(content)), pixels)


@pytest.mark.parametrize("packed", [False, True])
def test_processes_give_the_same_bytes_and_a_small_set_starts_none(
    project, photos, monkeypatch, pools, packed
):
    for label in "ab":
        for n in range(8):
            write(photos / label / f"{n}.jpg", encoded(picture((label, n), 90, 120), "JPEG"))
    write(photos / "a/broken.jpg", b"\xff\xd8 no picture")
    write(photos / "b/deep.png", encoded(picture("deep", 90, 90)[..., 0].astype(np.uint16) + 7700))
    dataset = shutil.make_archive(photos, "zip", photos) if packed else photos

    def outputs():
        shutil.rmtree(".work", ignore_errors=True)
        assert project.run(dataset, stored_size=80, storage="jpeg", on_bad_image="skip").skipped == 1
        return snapshot("data"), snapshot("metrics")

    alone = outputs()
    assert not pools
    always_use_processes(monkeypatch)
    assert outputs() == alone and pools


def test_a_file_that_changed_stops_the_stage_from_a_process_too(project, photos, monkeypatch, pools):
    write_folders(photos, {"a": 3, "b": 3})
    project.configure(photos, on_bad_image="skip")
    project.download()
    write(photos / "b/002.png", encoded(picture("other")))
    always_use_processes(monkeypatch)
    with pytest.raises(HalftoneError, match=r"002\.png changed after the download stage"):
        project.preprocess()
    assert pools


def test_a_split_that_follows_from_the_id_costs_no_second_decoding(project, monkeypatch):
    spool, decoded, decode = Spool(), [], conversion.open_image
    samples = [Sample(str(n), "a", spool.append(encoded(picture(n, 90, 90)))) for n in range(12)]
    monkeypatch.setattr(conversion, "open_image", lambda *given: decoded.append(1) or decode(*given))

    def split_of(digest):
        return "test" if digest[0] % 2 else "train"

    converter = Converter(Storage(80, "lossy"), None, split_of, np.ndarray.tobytes)
    result = DecodedSamples(samples, {}, converter, Findings())
    splits = {"train": [], "test": []}
    for row, digest in enumerate(result.digests):
        splits[split_of(digest)].append(row)
    result.make_records(splits)
    assert len(decoded) == 12 and all(splits.values())
    moved = splits["train"][0]
    stored = Image.open(io.BytesIO(result.record(moved, "test").content))
    assert len(decoded) == 13 and stored.tobytes() == result.fingerprint(moved)


def test_the_items_in_work_never_outweigh_the_budget(monkeypatch):
    class Threads(Pool):
        def submit(self, function, *arguments):
            return self._threads.submit(function, *arguments)

    always_use_processes(monkeypatch)
    monkeypatch.setattr(parallel, "_TASK_ITEMS", 1)
    monkeypatch.setattr(parallel, "usable_cores", lambda: 8)
    monkeypatch.setattr(parallel, "Pool", Threads)
    busy, seen, lock = [], [], threading.Lock()

    def work(weight):
        with lock:
            busy.append(weight)
            seen.append(tuple(busy))
        time.sleep(0.01)
        with lock:
            busy.remove(weight)
        return -weight

    weights = [1, 4, 4, 4, 4, 1, 1, 25, 1, 6, 6, 3, 3, 3, 3]
    results = process_map(work, weights, len(weights), lambda weight: Load(weight, 0), 10)
    assert list(results) == [-weight for weight in weights]
    assert all(sum(together) <= 10 or together == (25,) for together in seen) and max(map(len, seen)) > 1


def test_an_image_weighs_its_pixels_and_a_deep_one_more():
    contents = encoded(picture(1, 10, 20)), encoded(np.zeros((10, 20), np.uint16)), b"no picture"
    assert [decoding._load(Job(content, None, None)).weight for content in contents] == [200, 800, 0]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_preprocess_works_without_pread_as_on_windows(project, photos, tmp_path, monkeypatch, mode):
    write_folders(photos, {"a": 6, "b": 6})
    project.run(photos)
    expected = project.contents()
    with tarfile.open(archive := tmp_path / "photos.tar", mode) as tar:
        tar.add(photos, ".")
    monkeypatch.delattr(os, "pread")
    shutil.rmtree(".work")
    project.run(archive)
    assert project.contents() == expected and len(expected) == 12


def test_a_spool_can_be_filled_from_one_of_its_own_spans(project):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("large", content := np.random.default_rng(0).bytes(3 << 20))
    spool = Spool()
    first = spool.append(packed.getvalue())
    with zipfile.ZipFile(first.open()) as archive, archive.open("large") as member:
        second = spool.append_stream(member)
    assert second.read() == content and first.read() == packed.getvalue()
