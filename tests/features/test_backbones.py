"""Pretrained backbones by name and from folders, held to transformers and timm."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from halftone.config.recipe import recipe_type
from halftone.core.errors import HalftoneError
from halftone.core.params import STORED, validate
from halftone.core.runs import RunName
from halftone.data.images.framing import framed
from halftone.data.loader.geometry import fit_phases
from halftone.models.build import build_network, head_layers
from halftone.models.start_weights import load_start_weights
from halftone.project.plan.plans import LivePlan
from halftone.train.optim.optimizer import Optimizer
from tests.support import committed, run, small, stage, write_params

IMAGES = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))


def built(model, size, variant="probe", **changes):
    changes = {
        f"recipes.{variant}.network.{key}": value for key, value in {"model": str(model), **changes}.items()
    }
    recipe = LivePlan(committed(changes)).run(RunName(variant)).recipe
    return build_network(recipe, 3, size).eval(), recipe


@torch.no_grad()
def check_against_transformers(source, size):
    from transformers import Dinov2Model

    theirs, images = Dinov2Model.from_pretrained(source).eval(), IMAGES[..., :size, :size]
    output = theirs(images, output_hidden_states=True)
    last = output.last_hidden_state
    middle = theirs.layernorm(output.hidden_states[2 * theirs.config.num_hidden_layers // 3])
    expected = torch.cat([last[:, 0], last[:, 1:].mean(1), middle[:, 1:].mean(1)], 1)
    torch.testing.assert_close(built(source, size)[0].features(images), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("size", [70, 42])
def test_a_dinov2_folder_gives_the_features_that_transformers_does(tiny_dinov2, size):
    check_against_transformers(tiny_dinov2, size)


@pytest.mark.slow
def test_the_published_dinov2_does_so_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # its commit is pinned in the working folder
    check_against_transformers("facebook/dinov2-small", 224)


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "timm/", "hf-hub:timm/"])
def test_timm_models_load_from_the_hub_under_each_spelling(prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()(IMAGES)
    network, recipe = built(f"{prefix}resnet18.a1_in1k", 224)
    torch.testing.assert_close(network.features(IMAGES), expected)
    assert (recipe.evaluation.interpolation, recipe.network.licence) == ("bicubic", "apache-2.0")


@pytest.mark.parametrize(
    "published",
    [
        {"image_mean": [0.53] * 3, "image_std": [0.26] * 3, "size": {"shortest_edge": 56}},
        {"do_normalize": False, "resample": 2, "size": {"height": 42, "width": 42}, "do_center_crop": False},
        {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": 60, "size": {"shortest_edge": 42}},
    ],
)
def test_a_dinov2_gets_the_pixels_that_its_own_processor_makes(tiny_dinov2, tmp_path, published):
    from transformers import BitImageProcessor

    processor = BitImageProcessor(crop_size={"height": 42, "width": 42}, **published)
    processor.save_pretrained(folder := shutil.copytree(tiny_dinov2, tmp_path / "backbone"))
    coarse = np.random.default_rng(0).integers(0, 256, (8, 12, 3), dtype=np.uint8)
    image = Image.fromarray(coarse).resize((168, 84), Image.Resampling.NEAREST)
    # A complete recipe, so that it does not inherit the shipped probe's crop.
    network = {"name": "pretrained", "model": str(folder), "head": "fitted", "frozen": 1}
    changes = {"recipes.probe": {"network": network, "image_size": 42}}
    recipe = LivePlan(committed(changes)).run(RunName("probe")).recipe
    view = fit_phases(
        recipe, SimpleNamespace(native_size=84, stored_size=84, crop_loss=0, value_range=None), 42
    )[-1].view
    ours = (framed(np.array(image), view) / 255 - view.mean) / view.std
    theirs = processor(image, return_tensors="pt").pixel_values[0].permute(1, 2, 0).numpy()
    np.testing.assert_allclose(ours, theirs, atol=2.5 / 255 / min(view.std))


@torch.no_grad()
def test_dinov3_gives_its_class_token_and_stored_models_keep_their_features():
    small_one = {"download": False, "arguments": {"depth": 3, "embed_dim": 48}}
    network, recipe = built("vit_small_patch16_dinov3", 32, **small_one)
    images = IMAGES[..., :32, :32]
    tokens, features = network.body.forward_features(images), network.features(images)
    # After the class token come four registers.
    torch.testing.assert_close(features[:, :96], torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1))
    assert features.shape[1] == 3 * 48
    assert (
        built("vit_small_patch16_dinov3", 32, "finetune", head="random", **small_one)[0].global_pool
        == "token"
    )

    stored = recipe.model_dump(mode="json")
    del stored["network"]["class_token"]
    assert build_network(validate(recipe_type(stored), stored, context=STORED), 3, 32).head.in_features == 48


@pytest.mark.parametrize("prefix", ["", "local-dir:"])
def test_a_timm_folder_brings_its_weights_and_statistics(tmp_path, prefix):
    theirs = timm.create_model("test_resnet").eval()
    save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    config = {**theirs.pretrained_cfg, "mean": [0.1, 0.2, 0.3]}
    (tmp_path / "config.json").write_text(
        json.dumps({"architecture": "test_resnet", "pretrained_cfg": config})
    )
    network, recipe = built(f"{prefix}{tmp_path}", 64)
    expected = theirs.forward_head(theirs.forward_features(IMAGES), pre_logits=True)
    torch.testing.assert_close(network.features(IMAGES), expected)
    assert recipe.normalize.mean == (0.1, 0.2, 0.3)

    blank = built("test_resnet", 64, download=False)[0]
    load_start_weights(blank, tmp_path / "model.safetensors", [])
    torch.testing.assert_close(blank.features(IMAGES), expected)
    save_file({**theirs.state_dict(), "layer9.weight": torch.ones(1)}, tmp_path / "deeper.safetensors")
    with pytest.raises(HalftoneError, match=r"layer9\.weight is not in the network"):
        load_start_weights(blank, tmp_path / "deeper.safetensors", [])


@pytest.mark.parametrize(
    ("config", "words"),
    [('{"model_type": "bert"}', "neither a timm model nor DINOv2"), ("{", "is damaged"), (None, "not found")],
)
def test_a_folder_that_holds_no_backbone_is_refused(tmp_path, config, words):
    if config:
        (tmp_path / "config.json").write_text(config)
    with pytest.raises(HalftoneError, match=words):
        built(tmp_path, 64)


def test_without_a_network_the_message_says_how_to_give_a_folder(tmp_path):
    write_params(tmp_path, small({"variants": ["probe"]}))
    done = run(
        tmp_path, *stage("plan"), check=False, env={"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    )
    assert done.returncode and "hf download facebook/dinov2-small --local-dir custom/backbone" in done.stdout


def test_a_size_that_the_network_refuses_is_named():
    with pytest.raises(HalftoneError, match="cannot take images of 16 px"):
        built("inception_v3", 16, download=False)


@pytest.mark.parametrize(("model", "heads"), [("deit_tiny_distilled_patch16_224", 2), ("repvit_m0_9", 2)])
def test_every_part_of_a_head_counts_as_the_head(model, heads):
    network, _ = built(model, 64, "finetune", download=False, head="random", frozen=0)
    makers = [layer for layer in head_layers(network) if getattr(layer, "out_features", 0) == 3]
    assert len(makers) == heads and network(IMAGES[..., :64, :64]).shape == (2, 3)


def test_rates_fall_by_layer_and_frozen_layers_have_none(tiny_dinov2):
    def rates(frozen):
        network, recipe = built(tiny_dinov2, 28, "finetune", frozen=frozen)
        config = recipe.optimizer.model_copy(update={"lr": 1.0, "layer_decay": 0.5, "head_lr_scale": 3})
        groups = Optimizer(network, config).groups
        return {slot.name: rule.lr for rule, slots in groups.items() for slot in slots}

    expected = {"head.weight": 3, "body.norm.weight": 1, "body.blocks.1.mlp.fc1.weight": 0.5}
    early = {"body.blocks.0.attn.qkv.bias": 0.25, "body.pos_embed": 0.125}
    assert rates(0).items() >= (expected | early).items()
    assert rates(0.4).items() >= expected.items() and not rates(0.4).keys() & early.keys()
