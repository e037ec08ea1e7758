"""The savings of speedrun_record change no value, and whitening copes with images that lack colour."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional

from halftone.api import load_model
from halftone.core.device.precision import PrecisionPolicy
from halftone.data.packed import PackedSplit
from halftone.inference.split_outputs import split_outputs
from halftone.models.build import build_network
from halftone.models.families.speedrun import ByteChoicePool
from halftone.models.whitening import Whitening
from tests.support import prepare, published, small, train, training_record


@given(height=st.integers(1, 4), width=st.integers(1, 4), seed=st.integers(0, 99))
def test_the_byte_choice_pool_is_torchs_max_pool(height, width, seed):
    torch.manual_seed(seed)
    # Few distinct values, so that there are ties.
    x = torch.randint(3, (2, 5, 3 * height, 2 * width)).float().requires_grad_()
    ours, theirs = ByteChoicePool.apply(x, height, width), functional.max_pool2d(x, (height, width))
    gradient = torch.randn_like(theirs)
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(y, x, gradient)[0] for y in (ours, theirs)))


@pytest.mark.parametrize("size", [(32, 32), (28, 28), (24, 24), (8, 8), (32, 25)])
@pytest.mark.parametrize("compiling", [False, True])
def test_lean_pooling_changes_neither_logits_nor_gradients(monkeypatch, size, compiling):
    def results(lean):
        torch.manual_seed(0)
        changes = {"width": 0.125, "recipes.speedrun_record.network.lean_pooling": lean}
        network = build_network(published("speedrun_record", changes), 10, 32).double()
        logits = network(torch.randn(4, 3, *size, dtype=torch.float64))
        trained = [weight for weight in network.parameters() if weight.requires_grad]
        return logits, *torch.autograd.grad(logits.square().sum(), trained)

    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: compiling)
    torch.testing.assert_close(results(True), results(False))


def grey_images():
    torch.manual_seed(0)
    grey = functional.avg_pool2d(torch.rand(200, 1, 17, 17), 2, 1).mul(255).round() / 255
    return (grey - torch.tensor([0.49, 0.48, 0.45])[:, None, None]) / torch.tensor([0.25, 0.24, 0.26])[
        :, None, None
    ]


def test_no_whitening_filter_is_blind_to_grey_images():
    layer, images = Whitening(), grey_images()
    layer.fit(images)
    assert functional.conv2d(images, layer.weight).std((0, 2, 3)).min() > 0.1


@pytest.mark.parametrize("tint", [0, 0.003])
def test_whitening_in_bf16_is_within_rounding_of_fp32(tint):
    layer, images = Whitening(), grey_images()
    images += tint * torch.randn_like(images)
    layer.fit(images)
    with PrecisionPolicy("bf16", torch.device("cpu")).forward():
        rounded = layer(images)
    torch.testing.assert_close(rounded.float(), layer(images), atol=0.004, rtol=0.01)


@pytest.mark.parametrize("variant", ["speedrun", "speedrun_record"])
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("colours", ["grey", "coloured"])
def test_constant_images_are_learnt(tmp_path, monkeypatch, variant, precision, colours):
    for label, level in enumerate((0, 100, 220)):
        (tmp_path / "photos" / str(label)).mkdir(parents=True)
        for number in range(30):
            colour = (level + number,) * 3 if colours == "grey" else np.roll([200 + number, 0, 0], label)
            Image.new("RGB", (16, 16), tuple(colour)).save(tmp_path / "photos" / str(label) / f"{number}.png")
    changes = {"dataset": str(tmp_path / "photos"), "precision": precision, "width": 0.125}
    params = small({**changes, "batch_size": 16, "epochs": 8})
    test = PackedSplit(prepare(tmp_path / "project", params), "test")
    monkeypatch.chdir(tmp_path / "project")
    folder = train(params, variant)
    assert training_record(folder).history[-1].skipped_steps == 0
    assert (split_outputs(load_model(folder, "cpu"), test)[0].argmax(1) == test.labels).mean() > 0.9
