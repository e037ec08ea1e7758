"""The batches that a recipe asks for, against torchvision applied to each stored image."""

import colorsys
import math

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as reference

from halftone.config.recipe import TrainedRecipe
from halftone.core.device.select import pick_device
from halftone.data.loader import sampling
from halftone.data.loader.distortions import ColourJitter
from halftone.data.loader.eval_loader import EvalLoader, aspects_of, by_own_aspect
from halftone.data.loader.geometry import fit_phases
from halftone.data.packed import PackedSplit
from tests.data.loader.batches import epoch_of
from tests.support import TINY

UNSCALED = {**TINY, "normalize": {"mean": [0, 0, 0], "std": [1, 1, 1]}}


def stored(prepared):
    """The first epoch's images on the 0-1 scale, and their rows."""
    split = PackedSplit(prepared, "train")
    rows = sampling.order(0, 0, len(split))
    return [torch.from_numpy(split.pixels(row).copy()).permute(2, 0, 1) / 255 for row in rows], rows


def loaded(prepared, device, augment, **changes):
    recipe = {**UNSCALED, "augment": augment, **changes}
    return epoch_of(prepared, recipe, device=device)[0], TrainedRecipe.model_validate(recipe).augment


@pytest.mark.parametrize("pad_mode", ["zeros", "reflect"])
@pytest.mark.parametrize("padding", [0, 3, 14])
def test_flips_and_shifts(sample_data, device, pad_mode, padding):
    ours, settings = loaded(sample_data, device, {"padding": padding, "pad_mode": pad_mode})
    images, rows = stored(sample_data)
    flips, shifts = sampling.flips(settings, 0, 0, rows), sampling.shifts(padding, 0, 0, len(rows))
    assert 30 < flips.sum() < 70 and shifts.min() == 0 and shifts.max() == 2 * padding
    for result, image, flip, (top, left) in zip(ours, images, flips, shifts.tolist(), strict=True):
        padded = reference.pad(image, [padding], padding_mode=pad_mode.replace("zeros", "constant"))
        expected = reference.crop(reference.hflip(padded) if flip else padded, top, left, 28, 28)
        torch.testing.assert_close(result, expected)


def test_resized_crops_of_photos_take_their_boxes(photo_data, device):
    augment = {"crop": "resized", "min_area": 0.2, "flip": "none"}
    ours, _ = loaded(photo_data, device, augment, image_size=64)
    images, _ = stored(photo_data)
    sizes = np.array([image.shape[1:] for image in images])
    for result, image, box in zip(ours, images, sampling.boxes(0.2, 0, 0, *sizes.T), strict=True):
        left, top, right, bottom = box * np.tile(image.shape[:0:-1], 2)
        region = int(top), int(left), round(bottom - top), round(right - left)
        torch.testing.assert_close(
            result, reference.resized_crop(image, *region, [64, 64]), atol=0.01, rtol=0
        )


def test_resized_crops_of_small_images_take_their_boxes(sample_data, device):
    ours, _ = loaded(sample_data, device, {"crop": "resized", "min_area": 0.2, "flip": "none"})
    images, rows = stored(sample_data)
    boxes = sampling.boxes(0.2, 0, 0, *np.full((2, len(rows)), 28))
    for result, image, box in zip(ours, images, boxes, strict=True):
        # Pillow takes a box between pixels, which torchvision cannot.
        picture = Image.fromarray(image[0].numpy())
        expected = picture.resize((28, 28), Image.Resampling.BILINEAR, tuple((28 * box).tolist()))
        np.testing.assert_allclose(result[0], np.asarray(expected), atol=1e-4)


def turned_hue(image, turns):
    luma, in_phase, quadrature = colorsys.rgb_to_yiq(*image.double())
    chroma = torch.complex(in_phase, quadrature) * complex(
        math.cos(math.tau * turns), math.sin(math.tau * turns)
    )
    pixels = zip(*(plane.flatten().tolist() for plane in (luma, chroma.real, chroma.imag)), strict=True)
    return torch.tensor([colorsys.yiq_to_rgb(*pixel) for pixel in pixels]).T.reshape(image.shape)


@pytest.mark.parametrize(
    ("column", "change"), list(enumerate(["brightness", "contrast", "saturation", "hue"]))
)
def test_colour_jitter(photo_data, device, column, change):
    still = {"padding": 0, "flip": "none"}
    plain, _ = loaded(photo_data, device, still)
    ours, settings = loaded(photo_data, device, {**still, change: 0.4})
    amounts = ColourJitter().amounts(settings, 0, 0, len(plain))[:, column]
    assert 0.3 < np.abs(amounts - (change != "hue")).max() <= 0.4
    adjust = turned_hue if change == "hue" else getattr(reference, f"adjust_{change}")
    expected = torch.stack(
        [adjust(image, amount) for image, amount in zip(plain, amounts.tolist(), strict=True)]
    )
    # colorsys rounds YIQ's coefficients to two digits.
    torch.testing.assert_close(ours, expected, atol=0.02 if change == "hue" else 1e-3, rtol=0)


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_evaluation_crops(photo_data, device, squash, interpolation):
    evaluation = {"squash": squash, "resize_ratio": 1.25, "interpolation": interpolation}
    recipe = TrainedRecipe.model_validate({**UNSCALED, "image_size": 48, "evaluation": evaluation})
    split = PackedSplit(photo_data, "test")
    view = fit_phases(recipe, split.info, None)[-1].view
    loader = EvalLoader(split, view, by_own_aspect(aspects_of(split), view, 4), pick_device(device))
    for rows, images in loader:
        for row, result in zip(rows, images.cpu(), strict=True):
            # Eight times the size, so that torchvision's whole-pixel crop lies where the exact one does.
            large = reference.center_crop(reference.resize(split.image(row), [480] * (1 + squash)), [384])
            mode = reference.InterpolationMode(interpolation)
            expected = reference.pil_to_tensor(reference.resize(large, [48], mode)) / 255
            assert (result - expected).abs().mean() < 0.008
