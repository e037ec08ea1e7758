"""Every shipped recipe, with its own optimiser, schedule and augmentation, learns the sample."""

import pytest
import torch

from halftone.api import load_model
from halftone.config.resolve import resolve_run
from halftone.config.shipped import RECIPE_FILES
from halftone.core.runs import RunName
from halftone.data.packed import PackedSplit
from halftone.inference.split_outputs import split_outputs
from halftone.models.build import build_network
from tests.support import committed, prepare, run_stages, small

# Enough steps to leave chance far behind, and no more.
SHORTENED = {
    "resnext29": {"epochs": 1, "batch_size": 16},
    "probe": {"data.image_size": 42},
    "finetune": {"epochs": 1, "data.image_size": 42},
    "student": {"epochs": 2, "data.image_size": 42},
    "vgg16_224": {"epochs": 4, "batch_size": 32, "data.image_size": 32},
    "vgg16_imagenet": {"epochs": 8, "batch_size": 16},
}


@pytest.fixture(scope="module")
def thousand_images(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("thousand"), small({"limit": 1000}))


@pytest.mark.slow
@pytest.mark.parametrize(
    "variant", [pytest.param(name, marks=[pytest.mark.long] * (name == "finetune")) for name in RECIPE_FILES]
)
def test_the_recipe_learns(thousand_images, monkeypatch, variant):
    monkeypatch.chdir(thousand_images.parents[1])
    changes = SHORTENED.get(variant, {"epochs": 3, "batch_size": 32})
    params = small({"precision": "bf16", "variants": [variant], **changes})
    run_stages(params, "features", "teach", f"train@{variant}")
    model = load_model(f"models/{variant}", "cpu")
    test = PackedSplit(thousand_images, "test")
    accuracy = (split_outputs(model, test)[1].argmax(1) == test.labels).mean()
    assert accuracy > 0.3


def test_no_filter_of_quick_resnexts_stem_starts_blind_to_grey_images(sample_data):
    """With a 1×1 stem, the three weights of a filter cancel for some seeds."""
    recipe = resolve_run(committed(), RunName("resnext29")).recipe
    split = PackedSplit(sample_data, "train")
    pixels = torch.stack([torch.tensor(split.pixels(row)) for row in range(50)]).permute(0, 3, 1, 2) / 255
    for seed in range(20):
        torch.manual_seed(seed)
        variances = build_network(recipe, 10, 28).stem.conv(pixels).var((0, 2, 3))
        assert variances.min() > 0.01 * pixels.var()
