import os
import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from halftone.core.errors import HalftoneError
from halftone.data.images.decode import BadImage, decode_image, read_image, shrink
from halftone.data.images.files import find_images
from tests.data.datasets import encoded, picture, write, write_pictures


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM", "WEBP"])
def test_the_format_comes_from_the_content(tmp_path, kind):
    path = write(tmp_path / "wrong.jpg", encoded(picture(1), kind, lossless=True))
    assert np.array_equal(read_image(path), picture(1))


def test_cmyk_is_converted_by_colour():
    red = Image.new("CMYK", (8, 8), (0, 255, 255, 0))
    assert np.allclose(decode_image(encoded(red, "JPEG")).pixels, (255, 0, 0), atol=3)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_16_bit_grey_is_scaled_not_clipped(kind):
    grey = picture(1)[..., 0]
    decoded = decode_image(encoded(grey.astype(np.uint16) * 257, kind))
    assert np.array_equal(decoded.pixels, np.dstack([grey] * 3))
    assert decoded.remark is None


def test_floats_run_from_0_to_1_or_are_refused():
    assert (decode_image(encoded(np.full((4, 4), 0.2, np.float32), "TIFF")).pixels == 51).all()
    with pytest.raises(BadImage, match="outside 0 to 1"):
        decode_image(encoded(np.full((4, 4), 900, np.float32), "TIFF"))


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (Image.new("RGBA", (4, 4), (10, 200, 30, 0)), {}, (255, 255, 255)),
        (Image.new("RGBA", (4, 4), (0, 0, 255, 128)), {}, (127, 127, 255)),
        (Image.new("LA", (4, 4), (10, 0)), {}, (255, 255, 255)),
        (Image.new("P", (4, 4), (10, 200, 30)), {"transparency": 0}, (255, 255, 255)),
        (Image.new("P", (4, 4), (10, 200, 30)), {}, (10, 200, 30)),
        (Image.new("RGB", (4, 4), (1, 2, 3)), {"transparency": (1, 2, 3)}, (255, 255, 255)),
        (Image.new("I;16", (4, 4), 500), {"transparency": 500}, (255, 255, 255)),
        (Image.new("1", (4, 4), 1), {}, (255, 255, 255)),
    ],
)
def test_modes_become_rgb_over_white(image, options, expected):
    pixels = decode_image(encoded(image, **options)).pixels
    assert pixels.shape == (4, 4, 3)
    assert (pixels == expected).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_agrees_with_pillow(tmp_path, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = write(tmp_path / "photo", encoded(picture(1, 8, 16), kind, exif=exif))
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert expected.shape == ((8, 16, 3) if orientation < 5 else (16, 8, 3))
    assert np.array_equal(read_image(path), expected)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not a JPEG"),
        (encoded(picture(1, 64, 64), "JPEG")[:1500], "damaged"),
        (encoded(picture(1, 64, 64))[:1500], "damaged"),
    ],
    ids=["empty", "text", "half a JPEG", "half a PNG"],
)
def test_a_bad_file_is_named_with_the_reason(tmp_path, content, reason):
    with pytest.raises(HalftoneError, match=rf"bad\.jpg: {reason}"):
        read_image(write(tmp_path / "bad.jpg", content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(HalftoneError, match=r"gone\.jpg: No such file"):
        read_image(tmp_path / "gone.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    content = encoded(picture(1))
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(BadImage, match="limit of 120,000,000 pixels"):
        decode_image(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


@given(st.sampled_from(["PNG", "JPEG", "GIF", "BMP"]), st.integers(0, 400), st.binary(min_size=1, max_size=4))
def test_damage_anywhere_gives_pixels_or_a_reason(kind, place, damage):
    content = encoded(picture(1), kind)
    try:
        pixels = decode_image(content[:place] + damage + content[place + len(damage) :]).pixels
    except BadImage as error:
        assert str(error)
    else:
        assert (pixels.dtype, pixels.ndim, pixels.shape[2]) == (np.uint8, 3, 3)


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 60))
def test_shrink_keeps_the_shape_and_never_enlarges(height, width, side):
    small = shrink(picture(1, height, width), side)
    scale = min(1, side / min(height, width))
    assert min(small.shape[:2]) == min(height, width, side)
    assert small.shape[:2] == pytest.approx((height * scale, width * scale), abs=0.51)
    assert shrink(small, side) is small


def test_find_images_skips_what_is_hidden_or_stray(tmp_path):
    wanted = ["a/deep/1.JPEG", "a/no extension", "b.Png", "c.dat"]
    unwanted = [".ipynb_checkpoints/1.png", "a/._1.jpg", "__MACOSX/a/1.jpg", "b.png.bak", "@eaDir/b.jpg"]
    write_pictures(tmp_path, wanted + unwanted)
    write(tmp_path / "Thumbs.db", "not an image")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.jpg")
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


def smooth(height=48, width=64):
    return Image.fromarray(picture("smooth", 3, 4)).resize((width, height), Image.Resampling.BICUBIC)


def test_heic_is_read_upright():
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = decode_image(encoded(smooth(), "HEIF", quality=95, exif=exif.tobytes())).pixels
    assert np.abs(pixels - np.rot90(smooth(), -1).astype(int)).mean() < 4


@pytest.mark.parametrize("kind", ["BMP", "AVIF", "HEIF", "JPEG2000", "PPM"])
def test_an_image_without_an_extension_is_found(tmp_path, kind):
    pillow_heif.register_heif_opener()
    write(tmp_path / "notes", "BMX bikes are for sale")
    assert find_images(write(tmp_path / "photo", encoded(smooth(), kind)).parent) == [tmp_path / "photo"]


def test_a_colour_profile_is_applied():
    """sRGB's own profile, renamed, with the red and blue primaries exchanged."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "xBGR".encode("utf-16-be"))
    original = np.asarray(smooth())
    assert (
        np.abs(
            decode_image(encoded(original, icc_profile=swapped)).pixels - original[..., ::-1].astype(int)
        ).max()
        <= 1
    )
    assert not decode_image(encoded(original, "JPEG", icc_profile=swapped)).plain_jpeg
    for harmless in (srgb, b"broken"):
        assert np.array_equal(decode_image(encoded(original, icc_profile=harmless)).pixels, original)


def test_a_jpeg_with_a_makers_trailer_is_read_unless_pixels_are_missing():
    whole, trailer = encoded(smooth(160, 160), "JPEG"), b"\0\0maker\xff\x19\0\x10" + bytes(range(200))
    decoded = decode_image(whole[:-2] + trailer)
    assert np.array_equal(decoded.pixels, decode_image(whole).pixels) and not decoded.plain_jpeg
    for cut in (whole[: len(whole) * 3 // 4], whole[: len(whole) * 3 // 4] + trailer):
        with pytest.raises(BadImage, match="damaged"):
            decode_image(cut)


def test_a_png_with_a_large_colour_profile_is_whole():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    content = encoded(picture(1), icc_profile=srgb.ljust(2 << 20, b"\0"))
    assert np.array_equal(decode_image(content).pixels, picture(1))


def test_heic_without_its_extra_stops_the_run_and_is_never_skipped(project, photos, monkeypatch):
    pillow_heif.register_heif_opener()
    write_pictures(photos, ["a/1.png", "a/2.png", "b/1.png", "b/2.png"])
    path = write(photos / "a/no extension", encoded(smooth(), "HEIF"))
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF")
    with pytest.raises(HalftoneError, match=r"HEIC image needs pillow_heif.*`heic` extra"):
        project.run(photos, on_bad_image="skip")
    with pytest.raises(HalftoneError, match=r"no extension: a HEIC image needs"):
        read_image(path)
    assert np.array_equal(decode_image(encoded(picture(1), "TIFF")).pixels, picture(1))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (encoded(picture(1) // 20), None),
        (encoded(smooth(), "TIFF", save_all=True, append_images=[smooth()]), "several pages"),
        (encoded(smooth(), "TIFF", tiffinfo={254: 1}), "preview"),
    ],
    ids=["merely dark", "pages", "preview"],
)
def test_pixels_that_may_misrepresent_their_file_get_a_remark(content, words):
    remark = decode_image(content).remark
    assert remark is None if words is None else words in remark
