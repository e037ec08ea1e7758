"""Deep images keep their contrast, by one range that training, `predict` and the export share."""

import hashlib
import json
import shutil
import struct
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from typer.testing import CliRunner

from halftone import api
from halftone.cli import app
from halftone.core.errors import HalftoneError
from halftone.data.images import deep
from halftone.data.images.decode import BadImage, decode_image, read_image
from halftone.data.packed import SPLITS, PackedSplit
from halftone.data.prepare.conversion import Storage
from halftone.data.prepare.value_range import choose_range, extent_of
from halftone.inference.predict import open_classifier, predict_images
from halftone.inference.split_outputs import split_outputs
from tests.data.datasets import encoded, picture, write, write_pictures
from tests.data.deep_files import deep_png, deep_ppm, deep_tiff
from tests.inference.export.manual import manuals_caller
from tests.support import ROOT, prepare, run_stages, small

COLOUR = np.random.default_rng(0).integers(0, 4096, (9, 14, 3)).astype(np.uint16)
GREY, OPAQUE = COLOUR[..., :1], np.full((9, 14, 1), 65535, np.uint16)
FILES = {
    "PNG": (deep_png(COLOUR), COLOUR),
    "PNG with alpha": (deep_png(np.dstack([COLOUR, OPAQUE])), COLOUR),
    "grey PNG with alpha": (deep_png(np.dstack([GREY, OPAQUE])), GREY),
    "PPM": (deep_ppm(COLOUR), COLOUR),
    **{f"planes {order}": (deep_tiff(COLOUR, order, planar=True), COLOUR) for order in "<>"},
    **{
        f"TIFF {values.shape[2]} {order}{kind} {deflate}": (
            deep_tiff(values.astype(kind), order, deflate=deflate),
            values,
        )
        for values, kind in ((COLOUR, "u2"), (GREY, "u2"), (GREY, "i2"), (GREY, "i4"), (GREY, "f4"))
        for order in "<>"
        for deflate in (False, True)
    },
}


@pytest.mark.parametrize("name", FILES)
def test_every_bit_of_a_deep_file_is_read(name):
    content, values = FILES[name]
    # A range of 255 leaves each value as it is, so a wrong low byte shows.
    expected = np.broadcast_to((values.astype(int) - 1000).clip(0, 255), COLOUR.shape)
    assert np.array_equal(decode_image(content, (1000, 1255)).pixels, expected)


def test_deep_transparency_is_white_and_a_missing_value_black():
    assert (decode_image(deep_png(np.dstack([COLOUR, 0 * OPAQUE])), (0, 4096)).pixels == 255).all()
    floats = np.array([[np.nan, -np.inf, 20, np.inf]], np.float32)
    assert decode_image(encoded(floats, "TIFF"), (0, 100)).pixels[0, :, 0].tolist() == [0, 0, 51, 255]


@pytest.mark.parametrize("values", [GREY[..., 0] + 9000, (GREY[..., 0] / 4096).astype(np.float32)])
def test_an_image_that_the_range_would_leave_blank_is_refused(values):
    with pytest.raises(BadImage, match="would be blank: the data's value range is 0 to 4096"):
        decode_image(encoded(values, "TIFF"), (0, 4096))


def compressed_planes(scale):
    """Flat, so that the file is small enough to be stored as it is."""
    return deep_tiff(np.full((80, 80, 3), (250, 100, 40), np.uint16) * scale, planar=True, deflate=True)


def test_compressed_planes_that_would_be_nearly_black_are_refused(project, photos):
    assert (decode_image(compressed_planes(256)).pixels == (250, 100, 40)).all()
    write_pictures(photos, [f"{label}/{n}.png" for label in "ab" for n in range(6)])
    path = write(photos / "a/dark.tif", compressed_planes(16))
    with pytest.raises(HalftoneError, match=r"dark\.tif.*12 bits"):
        project.run(photos)
    with pytest.raises(HalftoneError, match=r"dark\.tif.*12 bits"):
        read_image(path)


def test_a_dark_bmp_of_16_bits_a_pixel_is_no_deep_image():
    header = struct.pack("<2s3I3I2H6I", b"BM", 70, 0, 66, 40, 2, 1, 1, 16, 3, 4, 0, 0, 0, 0)
    masks_and_pixels = struct.pack("<3I2H", 0xF800, 0x07E0, 0x001F, 1, 1)
    assert (decode_image(header + masks_and_pixels).pixels == (0, 0, 8)).all()


def test_such_planes_in_prepared_data_still_open(project, photos, monkeypatch):
    write_pictures(photos, [f"{label}/{n}.png" for label in "ab" for n in range(6)])
    write(photos / "a/dark.tif", compressed_planes(16))
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(deep, "loses_low_bytes", lambda image: False)
        earlier_release.setattr(Storage, "form", lambda *_: "lossless")
        project.run(photos)
    shutil.rmtree(".work")
    assert (stored(project)["a/dark.tif"][1] == (15, 6, 2)).all()


def frame(seed, low, high, dtype=np.uint16, side=32):
    """Smooth, and from `low` to `high` exactly."""
    coarse = Image.fromarray(picture(seed, 6, 6)[..., 0].astype(np.float32))
    values = np.asarray(coarse.resize((side, side), Image.Resampling.BILINEAR), float)
    return (low + (high - low) * (values - values.min()) / np.ptp(values)).astype(dtype)


def stored(project):
    splits = list(map(project.split, SPLITS))
    return {
        name: (split.files.ids[row], split.pixels(row))
        for split in splits
        for row, name in enumerate(split.files.names)
    }


@pytest.mark.parametrize(
    ("low", "high", "dtype", "expected"),
    [
        (0, 4095, np.uint16, (0, 4096)),
        (0, 16383, np.uint16, (0, 16384)),
        (7700, 7900, np.uint16, (7696, 7904)),
        (-1000, 2000, np.int32, (-1024, 2048)),
        (-12.5, 36.6, np.float32, (-14, 38)),
        (0.25, 0.3, np.float32, (0.25, 0.30078125)),
        (0, 65535, np.uint16, None),
        (0, 1, np.float32, None),
    ],
)
def test_deep_images_keep_their_contrast(project, photos, low, high, dtype, expected):
    frames = {f"{label}/{n}.tif": frame((label, n), low, high, dtype, 80) for label in "ab" for n in range(6)}
    for name, values in frames.items():
        write(photos / name, encoded(values, "TIFF"))
    report = project.run(photos)
    assert project.split("train").info.value_range == expected and not report.duplicates
    black, white = expected or (low, high)
    shutil.rmtree(".work")  # as on a colleague's machine
    for name, (_, pixels) in stored(project).items():
        assert (
            np.abs(pixels[..., 1] - (frames[name].astype(float) - black) * 255 / (white - black)).max() < 0.51
        )
        assert len(np.unique(pixels)) >= min(len(np.unique(frames[name])), 190)


def test_a_new_range_changes_the_pixels_but_no_id(project, photos):
    for n in range(8):
        write(photos / "ab"[n % 2] / f"{n}.png", encoded(frame(n, 7700, 7900, side=80)))
    write(photos / "a/ordinary.png", encoded(picture(1, 80, 80)))
    project.run(photos)
    before = stored(project)
    assert len({own for own, _ in before.values()}) == 9
    write(photos / "b/warm.png", encoded(frame("warm", 7700, 8200, side=80)))
    project.run(photos)
    after = stored(project)
    assert all(after[name][0] == own for name, (own, _) in before.items())
    assert (before["a/0.png"][1].max(), after["a/0.png"][1].max()) == (250, 102)
    assert np.array_equal(after["a/ordinary.png"][1], picture(1, 80, 80))
    notes = project.run(photos, value_range=[7000, 8020]).notes
    assert stored(project)["a/0.png"][1].max() == 225
    assert any("clipped" in note and "b/warm.png" in note for note in notes)


def test_a_deep_image_with_contrast_keeps_the_id_of_its_8_bits(project, photos):
    greys = {f"{'ab'[n % 2]}/{n}.png": frame(n, 0, 63, np.uint8) for n in range(6)}
    for name, grey in greys.items():
        write(photos / name, encoded(grey.astype(np.uint16) * 257))
    project.run(photos)
    for name, (own, pixels) in stored(project).items():
        plain = np.dstack([greys[name]] * 3)
        assert own == hashlib.sha256(b"(32, 32, 3)" + plain.tobytes()).hexdigest()[:16] and pixels.max() > 240


def test_dead_pixels_and_a_stray_image_do_not_widen_the_range():
    frames = [frame(n, 7700, 7900) for n in range(20)]
    for values in frames:
        values[3, 4], values[20, 9] = 0, 65535
    black, white = choose_range([extent_of(values) for values in [*frames, frame("stray", 0, 65535)]])
    assert 7680 <= black <= 7710 and 7890 <= white <= 7920


def test_one_dark_16_bit_photo_among_ordinary_ones_sets_no_range():
    dark, scan = (extent_of(frame(1, 0, high)) for high in (16000, 4095))
    assert choose_range([dark], ordinary_images=50) is None
    assert choose_range([scan], ordinary_images=50) == (0, 4096)


def test_a_small_bright_object_is_not_clipped():
    frames = [frame(n, 90, 110, side=200) for n in range(20)]
    for n, values in enumerate(frames[:5]):
        values[50:53, 70:73] = 3000 + 200 * n
    assert choose_range(list(map(extent_of, frames))) == (0, 3840)


@given(st.lists(st.lists(st.floats(width=32), min_size=4, max_size=4), min_size=1, max_size=12))
def test_any_floats_give_a_usable_range(images):
    found = choose_range([extent_of(np.array(values, np.float32).reshape(2, 2)) for values in images])
    assert found is None or (np.isfinite(found).all() and found[0] < found[1])


@pytest.fixture(scope="module")
def thermal(tmp_path_factory):
    """A project whose classes differ only in their counts, by less than one grey level of 16 bits."""
    folder = tmp_path_factory.mktemp("thermal")
    for label, low in (("cool", 7700), ("warm", 7760)):
        for n in range(30):
            split = "test" if n < 6 else "train"
            write(
                folder / f"photos/{split}/{label}/{n}.png", encoded(frame((label, n), low, low + 70, side=40))
            )
    params = small({"dataset": str(folder / "photos"), "epochs": 10})
    prepare(folder, params)
    with chdir(folder):
        run_stages(params, "train@tiny", "evaluate@tiny")
        halftone("export", "models/tiny", "--onnx", "model.onnx", "--any-size")
    return folder


def halftone(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


@pytest.mark.slow
def test_training_predict_score_and_the_export_see_the_same_pixels(thermal, monkeypatch):
    monkeypatch.chdir(thermal)
    model, test = api.load_model("models/tiny"), PackedSplit(Path("data/prepared"), "test")
    logits, files = split_outputs(model, test)[0], [Path("photos", name) for name in test.files.names]
    assert np.array_equal(logits.argmax(1), test.labels)
    evaluated = np.exp(logits).max(1) / np.exp(logits).sum(1)
    for images in (files, map(Image.open, files), [api.read_image(file, model) for file in files]):
        assert [one["probability"] for one in api.predict(model, images)] == pytest.approx(
            evaluated, abs=1e-5
        )
    exported = predict_images(open_classifier(Path("model.onnx"), "cpu"), files)
    assert [one.ranking[0][1] for one in exported] == pytest.approx(evaluated, abs=5e-3)
    assert json.loads(halftone("score", "model.onnx", "photos", "--split", "test", "--json"))["top1"] == 1


@pytest.mark.slow
def test_the_manuals_caller_gives_predicts_answer(thermal, monkeypatch, capsys):
    monkeypatch.chdir(thermal)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "xBGR".encode("utf-16-be"))
    cool, model, labels = frame(1, 7700, 7770, side=40), api.load_model("models/tiny"), set()
    (exif := Image.Exif())[0x0112] = 6
    for content in (
        encoded(cool),
        encoded(cool, transparency=int(cool[5, 5]), exif=exif),
        encoded(frame(2, 7760, 7830, np.float32, 40), "TIFF"),
        encoded(np.dstack([picture(1, 40, 40) // 4, frame(3, 0, 120, np.uint8, 40)])),
        encoded(Image.new("P", (40, 40), (0, 0, 0)), transparency=0),
        encoded(picture(1, 40, 40), icc_profile=swapped),
    ):
        path, names = write(Path("photo.jpg"), content), {}
        exec(manuals_caller(), names)
        assert np.array_equal(names["read"](path), api.read_image(path, model))
        (label, probability, _), (expected,) = capsys.readouterr().out.split(), api.predict(model, path)
        assert (label, float(probability)) == (
            expected["label"],
            pytest.approx(expected["probability"], abs=5e-3),
        )
        labels.add(label)
    assert labels == {"cool", "warm"}


@pytest.mark.slow
def test_an_open_16_bit_colour_image_gives_what_its_file_does(thermal, tmp_path):
    model = api.load_model(thermal / "models/tiny")
    path = write(tmp_path / "colour.png", deep_png(np.dstack([frame(1, 7700, 7770, side=40)] * 3)))
    with Image.open(path) as image:
        answers = api.predict(model, [path, image, image, encoded(frame(1, 7700, 7770, side=40))])
    assert [one["probability"] for one in answers] == pytest.approx([answers[0]["probability"]] * 4, abs=1e-6)


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_an_older_model_keeps_the_whole_range(release, tmp_path):
    model, values = api.load_model(ROOT / "tests/formats" / release / "model"), frame(1, 0, 16383)
    path = write(tmp_path / "deep.png", encoded(values))
    assert np.array_equal(api.read_image(path, model)[..., 0], np.rint(values / 257))
