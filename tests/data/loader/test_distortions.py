"""Vertical flips, rotation, RandAugment and erasing, held to torchvision."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.autoaugment import RandAugment, _apply_op

from halftone.config.recipe import Augment
from halftone.data.loader import distortions, randaugment
from halftone.features.views import NOT_DISTORTIONS, _copies

SIDE, MAGNITUDE = 48, 9
THEIRS = {
    **{name: name.capitalize() for name in randaugment.OPERATIONS},
    **{
        "colour": "Color",
        "autocontrast": "AutoContrast",
        "translate_x": "TranslateX",
        "translate_y": "TranslateY",
    },
}


@pytest.fixture(scope="module")
def pixels():
    coarse = np.random.default_rng(0).integers(30, 220, (6, 6, 3), dtype=np.uint8)
    return torch.from_numpy(np.array(Image.fromarray(coarse).resize((SIDE, SIDE), Image.Resampling.BICUBIC)))


def only(name, sign, names):
    table = np.zeros((2, len(names)), np.float32)
    table[0, names.index(name)] = sign * MAGNITUDE / 30
    return table


def torchvisions(pixels, name, sign=1, amount=None):
    amounts, signed = RandAugment()._augmentation_space(31, (SIDE, SIDE))[THEIRS[name]]
    amount = amount or (float(amounts[MAGNITUDE]) if amounts.dim() else 0.0) * (sign if signed else 1)
    changed = _apply_op(pixels.permute(2, 0, 1), THEIRS[name], amount, InterpolationMode.BILINEAR, None)
    return changed.permute(1, 2, 0).float()


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("name", randaugment.TONAL)
def test_tonal_operations(pixels, name, sign, device):
    strengths = torch.from_numpy(only(name, sign, randaugment.TONAL))
    changed, untouched = randaugment.change_tones(
        pixels.expand(2, -1, -1, -1).to(device), strengths.to(device)
    ).cpu()
    exact = name in ("posterize", "solarize", "equalize")
    torch.testing.assert_close(changed, torchvisions(pixels, name, sign), atol=0 if exact else 1, rtol=0)
    assert (untouched == pixels).all() and (changed != pixels).any()


def warped(pixels, geometric, degrees=0.0):
    matrices = torch.from_numpy(randaugment.warps(geometric, np.array([degrees, 0.0])))
    changed, untouched = randaugment.warped(pixels.expand(2, -1, -1, -1), matrices)
    torch.testing.assert_close(untouched, pixels.float(), atol=1e-2, rtol=0)
    return changed


def test_geometric_operations(pixels):
    middle, names = (slice(12, 36),) * 2, randaugment.GEOMETRIC
    for ours, theirs in (
        (warped(pixels, only("rotate", 1, names)), torchvisions(pixels, "rotate")),
        (warped(pixels, only("rotate", 0, names), 70), torchvisions(pixels, "rotate", amount=70.0)),
    ):
        torch.testing.assert_close(ours[middle], theirs[middle], atol=1, rtol=0)
    # On a ramp, a pixel's value tells where it came from.
    places = torch.arange(SIDE).float()
    ramp = torch.stack([*torch.meshgrid(places, places, indexing="xy"), torch.zeros(SIDE, SIDE)], 2)
    for axis, letter in enumerate("xy"):
        moved = (warped(ramp, only(f"translate_{letter}", 1, names)) - ramp)[middle]
        assert moved[..., axis].numpy() == pytest.approx(150 / 331 * SIDE * MAGNITUDE / 30, abs=1e-3)
        sheared = (warped(ramp, only(f"shear_{letter}", 1, names)) - ramp)[middle]
        expected = 0.3 * MAGNITUDE / 30 * (ramp[middle][..., 1 - axis] - (SIDE - 1) / 2)
        torch.testing.assert_close(sheared[..., axis], expected, atol=1e-3, rtol=0)
        assert max(moved[..., 1 - axis].abs().max(), sheared[..., 1 - axis].abs().max()) < 1e-3


def test_each_image_gets_two_operations_and_each_is_as_likely():
    drawn = randaugment.strengths(15, 0, 0, 14_000)
    assert set(np.unique(drawn)) == {-0.5, 0, 0.5} and set((drawn != 0).sum(1)) == {1, 2}
    assert (drawn != 0).mean(0) == pytest.approx(1 - (13 / 14) ** 2, abs=0.012)


def test_half_the_images_are_turned_upside_down(pixels):
    drawn = distortions.draw(Augment(flip_vertical=True), 0, 0, 200)
    images = distortions.distorted(pixels.expand(200, -1, -1, -1), drawn, lambda values: values)
    turned = sum(torch.equal(image, pixels.flip(0)) for image in images)
    assert 75 < turned < 125 and sum(torch.equal(image, pixels) for image in images) == 200 - turned


def test_erasing_blanks_one_box_of_torchvisions_sizes():
    (boxes,) = distortions.draw(Augment(erase=0.25), 0, 0, 400).values()
    blank = distortions.Erase().apply(torch.ones(400, 3, 100, 100), [boxes]) == 0
    heights, widths, areas = blank[:, 0].any(2).sum(1), blank[:, 0].any(1).sum(1), blank[:, 0].sum((1, 2))
    assert (areas == heights * widths).all() and (blank == blank[:, :1]).all()
    assert 75 < (areas > 0).sum() < 125 and 150 < areas[areas > 0].min() < 500 < 2800 < areas.max() < 3450
    assert (widths - 100 * (boxes[:, 2] - boxes[:, 0])).abs().max() <= 1


@pytest.mark.parametrize("setting", sorted(set(Augment.model_fields) - NOT_DISTORTIONS))
def test_every_setting_changes_training_images_and_a_probes_copies(pixels, setting):
    """A new setting is tested here as soon as the schema has it."""
    default = Augment.model_fields[setting].default
    settings = Augment(flip="none", **{setting: True if isinstance(default, bool) else 0.5})
    batch = pixels.expand(8, -1, -1, -1)
    for augment in (settings, _copies(settings)[0].augment):
        drawn = distortions.draw(augment, 0, 0, 8)
        images = distortions.distorted(batch, drawn, lambda values: values.permute(0, 3, 1, 2))
        assert (images.permute(0, 2, 3, 1).float() - batch).abs().max() > 0.1
