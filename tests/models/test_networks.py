import json

import pytest
import torch

from halftone.config.proxyless_space import SLOTS
from halftone.core.errors import HalftoneError
from halftone.models.build import build_network
from halftone.models.whitening import Whitening
from halftone.train.optim.optimizer import Optimizer
from tests.support import REFERENCE, published


def build(variant, classes, size, **network):
    recipe = published(variant, {f"recipes.{variant}.network.{key}": value for key, value in network.items()})
    with torch.device("meta"):
        return recipe, build_network(recipe, classes, size)


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("reference", "variant", "classes", "size", "network"),
    [
        ("resnext29_4x64d_10_classes", "resnext29", 10, 32, {}),
        ("resnext29_2x64d_10_classes", "resnext29", 10, 32, {"cardinality": 2}),
        ("resnext29_32x4d_10_classes", "resnext29", 10, 32, {"cardinality": 32, "base_width": 4}),
        ("resnext29_8x64d_10_classes", "resnext29", 10, 32, {"cardinality": 8}),
        ("resnet50_imagenet_stem_1000_classes", "fast_resnet", 1000, 288, {}),
        ("resnet50_imagenet_stem_10_classes", "fast_resnet", 10, 32, {}),
        ("resnet50_cifar_stem_10_classes", "resnet50", 10, 32, {}),
        ("vgg16_bn_no_conv_bias_224px_10_classes", "vgg16_224", 10, 224, {}),
        ("vgg16_no_conv_bias_224px_1000_classes", "vgg16_imagenet", 1000, 224, {}),
        ("vgg16_bn_no_conv_bias_32px_10_classes_not_in_original", "vgg16", 10, 32, {}),
        *(
            (f"proxyless_{name}_{classes}_classes", "proxyless", classes, 224, {"architecture": name})
            for name in ("mobile", "gpu", "cpu", "mobile_14")
            for classes in (10, 1000)
        ),
        (
            "proxyless_mobile_ops_at_nni_default_widths_1000_classes",
            "proxyless",
            1000,
            224,
            {"widths": "nni"},
        ),
    ],
)
def test_parameter_counts_are_the_originals(reference, variant, classes, size, network):
    assert count(build(variant, classes, size, **network)[1]) == REFERENCE["parameter_counts"][reference]


def test_speedrun_has_airbenchs_parameters():
    network = build("speedrun", 10, 32)[1]
    assert count(network) == 1_972_792
    assert sum(p.numel() for p in network.parameters() if p.requires_grad) == 1_971_352


@pytest.mark.parametrize(
    ("reference", "variant", "classes"),
    [
        ("resnext29_4x64d", "resnext29", 10),
        ("fast_imagenet_resnet50", "fast_resnet", 1000),
        ("ray_resnet50", "resnet50", 10),
        ("vgg16_cifar10", "vgg16_224", 10),
        ("vgg16_imagenet", "vgg16_imagenet", 1000),
        ("proxyless_mobile_as_intended", "proxyless", 1000),
    ],
)
def test_the_right_parameters_are_exempt_from_decay(reference, variant, classes):
    recipe, network = build(variant, classes, 224)
    groups = Optimizer(network, recipe.optimizer).groups
    exempt = sum(slot.parameter.numel() for rule, slots in groups.items() if not rule.decay for slot in slots)
    assert exempt == REFERENCE["exempt_from_decay"][reference]


@pytest.mark.parametrize("name", ["mobile", "gpu", "cpu"])
@pytest.mark.parametrize("nni", [1, 2])
def test_nni_exports_build_the_published_networks(tmp_path, name, nni):
    choices = dict(zip(SLOTS, REFERENCE["proxyless_choices"][name], strict=True))
    if nni == 1:
        choices = {
            slot: [i == pick for i in range(6 if "c0" in slot else 7)] for slot, pick in choices.items()
        }
    (tmp_path / "found.json").write_text(json.dumps(choices), encoding="utf-8-sig")
    exported = build("proxyless", 10, 224, architecture=str(tmp_path / "found.json"), widths=name)[1]
    assert str(exported) == str(build("proxyless", 10, 224, architecture=name)[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"s0_c0": 6}, "s0_c0 must be an index from 0 to 5"), ({"s9_c0": 1}, "unknown slots: s9_c0")],
)
def test_a_bad_nni_export_names_the_slot(tmp_path, change, message):
    (tmp_path / "found.json").write_text(json.dumps(dict.fromkeys(SLOTS, 0) | change))
    with pytest.raises(HalftoneError, match=message):
        build("proxyless", 10, 224, architecture=str(tmp_path / "found.json"))


@pytest.mark.parametrize(("size", "features"), [(224, 7), (96, 6), (32, 4)])
@pytest.mark.parametrize("variant", ["fast_resnet", "proxyless"])
def test_small_images_drop_early_strides(variant, size, features):
    network = build(variant, 10, size)[1]
    body = torch.nn.Sequential(*list(network.children())[:-4])
    assert body(torch.empty(2, 3, size, size, device="meta")).shape[-1] == features


def test_fast_resnet_starts_with_silent_blocks():
    network = build_network(published("fast_resnet", {"width": 0.125}), 10, 32)
    zeroed = [name for name, p in network.named_parameters() if name.endswith("norm.weight") and not p.any()]
    assert len(zeroed) == 16 and all(".expand." in name for name in zeroed)


def test_identity_start_copies_the_input():
    conv = build_network(published("speedrun"), 10, 32).body.groups[0].conv1
    x = torch.randn(2, 24, 5, 5)
    torch.testing.assert_close(conv(x)[:, :24], x)


def test_whitening_decorrelates_patches():
    torch.manual_seed(0)
    images = torch.nn.functional.avg_pool2d(torch.randn(300, 3, 17, 17), 2, 1) * 3 + torch.randn(
        300, 1, 16, 16
    )
    layer = Whitening()
    layer.fit(images)
    features = torch.conv2d(images, layer.weight).transpose(0, 1).flatten(1)
    torch.testing.assert_close(
        features[:12] @ features[:12].T / features.shape[1], torch.eye(12), atol=0.01, rtol=0
    )
    torch.testing.assert_close(features[12:], -features[:12])
