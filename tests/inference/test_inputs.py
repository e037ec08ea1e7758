import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from halftone import api
from halftone.inference.modes import ExactConvolutions
from tests.support import ROOT


@pytest.fixture(scope="module")
def model(photo_model):
    return api.load_model(photo_model, "cpu")


@pytest.mark.parametrize("kind", ["turned.jpg", "clear.png", "palette.gif", "turned.tiff"])
def test_every_form_of_a_photo_gives_the_same_answer(model, photos, tmp_path, kind):
    image, exif = Image.open(photos / "test/=red/1.png"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    if kind == "clear.png":
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.save(path := tmp_path / kind, exif=exif if "turned" in kind else b"")
    (expected,) = api.predict(model, images=path, top=3, unknown=True)
    content = path.read_bytes()
    for form in (Image.open(path), api.read_image(path), content, io.BytesIO(content)):
        assert api.predict(model, form, 3, True) == [expected | {"path": None}]
    assert list(expected) == ["path", "label", "probability", "top", "known"]
    shares = [entry["probability"] for entry in expected["top"]]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1)
    assert expected["top"][0] == {key: expected[key] for key in ("label", "probability")}


def test_an_array_may_be_a_batch_or_a_reversed_view(model, photos):
    pixels = api.read_image(photos / "test/=red/1.png")
    answers = api.predict(model, np.stack([pixels, pixels[..., ::-1]]))
    assert [answer["label"] for answer in answers] == ["=red", "blue $x$"]
    assert api.predict(model, pixels[..., ::-1])[0] == pytest.approx(answers[1])


@pytest.mark.parametrize(
    ("images", "options", "cause"),
    [
        (np.zeros((8, 8, 3), np.float32), {}, "holds float32, not uint8"),
        (np.zeros((3, 8, 8), np.uint8), {}, r"shape \(3, 8, 8\), not height × width × 3"),
        (np.zeros((8, 8), np.uint8), {}, r"shape \(8, 8\)"),
        (np.zeros((0, 8, 3), np.uint8), {}, "has no pixels"),
        (torch.zeros(3, 8, 8), {}, "it is a Tensor"),
        ([Image.new("RGB", (4, 4)), b"junk"], {}, "image 1: not a JPEG"),
        (["nowhere.png"], {}, "nowhere.png not found"),
        (Image.new("RGB", (4, 4)), {"top": 0}, "top should be"),
        (Image.new("RGB", (4, 4)), {"pass_rate": 95}, "such as 0.95"),
    ],
)
def test_bad_input_names_its_cause(model, images, options, cause):
    with pytest.raises(api.HalftoneError, match=cause):
        api.predict(model, images, **options)


def test_no_images_give_no_answers(model, tmp_path):
    assert api.predict(model, []) == api.predict(model, tmp_path.glob("*.jpg")) == []


def test_good_answers_keep_their_places_among_bad_files(model, photos):
    good = photos / "test/=red/1.png"
    answers = api.predict(model, [b"", good, "gone.png", good.read_bytes()], on_bad_image="report")
    assert [answer["label"] for answer in answers] == [None, "=red", None, "=red"]
    assert "empty file" in answers[0]["error"] and answers[2]["path"] == "gone.png"


def test_threads_share_a_model_and_the_callers_torch_stays_as_it_was(photo_model, photos):
    def settings():
        flags = torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32, torch.is_grad_enabled()
        return *flags, torch.get_num_threads(), torch.get_rng_state().tolist()

    before, model = settings(), api.load_model(photo_model)
    files = sorted((photos / "test").glob("*/*"))
    alone = [api.predict(model, file, unknown=True) for file in files]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda file: api.predict(model, file, unknown=True), files * 4)) == alone * 4
    with torch.autocast("cpu"):
        assert api.predict(model, files[0], unknown=True) == alone[0]
    assert settings() == before


def test_exact_convolutions_are_torchs(device):
    layer, images = torch.nn.Conv2d(4, 6, 3, 2, 1, groups=2).to(device), torch.randn(2, 4, 9, 9).to(device)
    with torch.no_grad(), ExactConvolutions():
        result = layer(images)
    torch.testing.assert_close(result.cpu(), layer.cpu()(images.cpu()))


def test_a_model_of_the_first_release_says_why_it_cannot_tell_unknown_images(tmp_path):
    model = api.load_model(shutil.copytree(ROOT / "tests/formats/v1/model", tmp_path / "model"))
    assert list(api.predict(model, Image.new("L", (28, 28)))[0]) == ["path", "label", "probability"]
    with pytest.raises(api.HalftoneError, match="is from an earlier release"):
        api.predict(model, Image.new("L", (28, 28)), unknown=True)
