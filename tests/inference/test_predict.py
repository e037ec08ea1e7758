import csv
import json
import shutil
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from halftone import api
from halftone.cli import app
from halftone.config.network import CustomConfig
from halftone.core.params import load_params
from halftone.data.images.framing import Preprocessing
from halftone.data.loader.eval_loader import EvalLoader, aspects_of, by_own_aspect
from halftone.data.packed import PackedSplit
from halftone.inference.model import with_augmentation
from halftone.inference.split_outputs import split_outputs
from halftone.inference.trust import trusted_code
from tests.support import ROOT, STATEFUL, STATELESS, run, small, train, training_record

RECIPES = {
    "rectangular": {**STATEFUL, "image_size": 64, "epochs": 6, "evaluation": {"resize_ratio": 1.14}},
    "shifted": {**STATEFUL, "phases": [], "augment": {}, "evaluation": {"tta": "mirror_shift"}},
    "enlarged": {**STATEFUL, "phases": [], "augment": {}, "image_size": 128, "enlarge": True},
    "resnet": {
        **STATEFUL,
        "network": {"name": "resnet", "zero_last_norm": True},
        "width": 0.125,
        "image_size": 64,
    },
}


def shipped(project, recipe):
    """The model folder alone, far from the project and its custom code."""
    folder = train(small({"recipes.tiny": RECIPES[recipe]})).rename(project.parent / "shipped")
    shutil.rmtree(project / "custom")
    return folder


@pytest.mark.parametrize("recipe", RECIPES)
def test_predicting_the_test_files_gives_evaluates_answers(photo_project, photos, recipe):
    model = api.load_model(shipped(photo_project, recipe), trust_code=True)
    logits = torch.from_numpy(split_outputs(model, PackedSplit(photo_project / "data/prepared", "test"))[0])
    confidence, classes = logits.softmax(1).max(1)
    evaluated = sorted(zip(confidence.tolist(), (model.classes[index] for index in classes), strict=True))
    predicted = sorted((row["probability"], row["label"]) for row in api.predict(model, photos / "test"))
    assert [label for _, label in predicted] == [label for _, label in evaluated]
    assert [p for p, _ in predicted] == pytest.approx([p for p, _ in evaluated], abs=1e-5)


def test_the_command_writes_each_format_and_names_bad_files(photo_project, photos):
    model, folder = (
        shipped(photo_project, "rectangular"),
        shutil.copytree(photos / "test", photo_project / "new"),
    )
    (folder / "broken.jpg").write_bytes(b"\xff\xd8 not a picture")
    done = run(
        photo_project,
        "halftone",
        "predict",
        model,
        "new",
        "--csv",
        "out.csv",
        "--grid",
        "out.png",
        "--trust-code",
        check=False,
    )
    assert done.returncode == 1 and "broken.jpg" in done.stdout and "Traceback" not in done.stdout
    assert "green [b]" in done.stdout and Image.open("out.png").width > 1000
    rows = list(csv.DictReader((photo_project / "out.csv").read_text("utf-8").splitlines()))
    assert len(rows) == 15 and {row["label"] for row in rows} == {"'=red", "green [b]", "blue $x$"}

    printed = CliRunner().invoke(app, ["predict", str(model), "new/=red", "--json", "--trust-code"]).stdout
    assert json.loads(printed) == api.predict(api.load_model(model, trust_code=True), ["new/=red"])
    assert list(json.loads(printed)[0]) == ["path", "label", "probability"]


@pytest.mark.parametrize(
    "recipe", ["rectangular", *(pytest.param(n, marks=pytest.mark.slow) for n in list(RECIPES)[1:])]
)
def test_an_exported_model_agrees_in_onnxruntime(photo_project, recipe):
    folder = shipped(photo_project, recipe)
    assert (
        CliRunner()
        .invoke(app, ["export", str(folder), "--onnx", "m.onnx", "--trust-code"], catch_exceptions=False)
        .exit_code
        == 0
    )
    session, model = onnxruntime.InferenceSession("m.onnx"), api.load_model(folder, trust_code=True)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    told = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    view = Preprocessing(**told, **model.card.preprocessing.model_dump(include={"mean", "std"}))
    # The tests' custom network pools to 2 × 2, which ONNX can do for one size only.
    assert view.rectangular == (recipe == "resnet")
    model.card.preprocessing, split = view, PackedSplit(photo_project / "data/prepared", "test")
    loader = EvalLoader(split, view, by_own_aspect(aspects_of(split), view, 4), model.device, resident_mb=100)
    expected = split_outputs(model, split)[0]
    for (rows, _), pixels in zip(loader, loader._resident, strict=True):
        np.testing.assert_allclose(
            session.run(["logits"], {"pixels": pixels.numpy()})[0], expected[rows], atol=1e-4
        )


def test_the_csv_has_no_byte_order_mark_and_follows_top(photo_model, photos, tmp_path):
    def written(*options):
        command = ["predict", photo_model, photos / "test/green [b]", "--csv", tmp_path / "out.csv", *options]
        printed = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).stdout
        return list(csv.reader((tmp_path / "out.csv").read_text("utf-8").splitlines())), printed

    assert written()[0][0] == ["path", "label", "probability"]
    (header, first, *_), printed = written("--top", 9, "--json", "--unknown")
    assert header[3:] == ["known", "label_2", "probability_2", "label_3", "probability_3"]
    second, third = json.loads(printed)[0]["top"][1:]
    assert [first[4].lstrip("'"), first[6].lstrip("'")] == [second["label"], third["label"]]
    assert float(first[7]) == pytest.approx(third["probability"], abs=1e-6)


def test_a_folders_code_runs_only_when_trusted_or_the_projects_own(photo_project, photos, monkeypatch):
    folder = train(small({"recipes.tiny": STATELESS, "epochs": 1}))
    with (folder / "code/custom/nets.py").open("a") as code:
        code.write("\nopen('ran', 'w').close()\n")
    monkeypatch.setattr("halftone.inference.trust.OWN_PROJECT", photo_project)
    with pytest.raises(api.HalftoneError, match="trust_code=True"):
        api.load_model(folder)
    for command in (
        ["predict", folder, photos],
        ["export", folder, "--onnx", "m.onnx"],
        ["score", folder, photos],
    ):
        with pytest.raises(api.HalftoneError, match=r"would run custom\.nets:without_state.*--trust-code"):
            CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    assert not (photo_project / "ran").exists()
    expected = api.predict(api.load_model(folder, trust_code=True), photos / "test")
    assert (photo_project / "ran").exists()

    shutil.copy(photo_project / "custom/nets.py", folder / "code/custom")
    assert api.predict(api.load_model(folder), photos / "test") == expected
    # With no files, the card alone still names something to call.
    shutil.rmtree(folder / "code")
    with pytest.raises(api.HalftoneError, match="--trust-code"):
        api.load_model(folder)


def test_a_network_from_torchvision_needs_no_trust_unless_files_come_with_it(tmp_path):
    network = CustomConfig(name="custom", factory="torchvision.models:resnet18")
    (tmp_path / "code").mkdir()
    (tmp_path / "code/.keep").touch()
    assert trusted_code(tmp_path, SimpleNamespace(network=network)) == ROOT
    (tmp_path / "code/torchvision.py").touch()
    with pytest.raises(api.HalftoneError, match="--trust-code"):
        trusted_code(tmp_path, SimpleNamespace(network=network))


def test_test_time_augmentation_weighs_six_views():
    images = torch.arange(16.0).view(1, 1, 4, 4)

    def pixel(x):
        return x[:, 0, 1, 1:2]

    expected = (5 + 6) / 4 + (0 + 1 + 10 + 11) / 8
    assert (
        with_augmentation(
            pixel, images, pixel(images), SimpleNamespace(tta="mirror_shift", tta_below=1)
        ).item()
        == expected
    )


def test_only_unsure_images_get_test_time_augmentation():
    def row(x):
        return x[:, 0, 0]

    # The likelier class has 0.95 and 0.73.
    images = torch.tensor([[3.0, 0], [1, 0]]).view(2, 1, 1, 2)
    logits = with_augmentation(row, images, row(images), SimpleNamespace(tta="mirror", tta_below=0.8))
    assert logits.tolist() == [[3, 0], [0.5, 0.5]]


def test_a_broken_model_folder_is_named(project):
    folder = train(small({"epochs": 1}))
    card = json.loads((folder / "model.json").read_text())
    for name, content, words in (
        ("model.safetensors", "junk", "model.safetensors is damaged"),
        ("model.json", json.dumps({**card, "format_version": 99}), "format version 99"),
        ("model.json", "{", "model.json is damaged"),
    ):
        (folder / name).write_text(content)
        with pytest.raises(api.HalftoneError, match=words):
            api.load_model(folder)
    with pytest.raises(api.HalftoneError, match="not a model folder"):
        api.load_model(ROOT / "docs")


@pytest.mark.slow
def test_a_pretrained_model_brings_its_own_preprocessing(photo_project, photos):
    import timm

    recipe = load_params(ROOT / "tests/formats/v1/params.yaml")["recipes"]["finetune"]
    changes = {
        "recipes.finetune": recipe,
        "batch_size": 19,
        "epochs": 16,
        "width": 0.1,
        "data.image_size": 64,
    }
    folder = train(small(changes), "finetune")
    model = api.load_model(folder)
    assert (model.card.preprocessing.interpolation, model.card.preprocessing.resize) == ("bicubic", 67)
    assert training_record(folder).parameters == 11_178_051
    original = timm.create_model("resnet18.a1_in1k", pretrained=True).conv1.weight
    torch.testing.assert_close(model.network.conv1.weight, original, atol=0.01, rtol=0)
    assert (
        training_record(folder).history[-1].train_top1 > 0.7
        and len(api.predict(model, photos / "test")) == 15
    )
    with pytest.raises(api.HalftoneError, match="timm has no model 'resnet19'"):
        train(small({"recipes.finetune.network.model": "resnet19"}), "finetune")


def test_a_model_with_keys_from_a_later_release_still_loads(project, photos):
    folder = train(small({"epochs": 1}))
    expected, card = (
        api.predict(api.load_model(folder), photos),
        json.loads((folder / "model.json").read_text()),
    )
    for block in (card, card["recipe"], card["recipe"]["optimizer"], card["recipe"]["augment"]):
        block["added_later"] = True
    (folder / "model.json").write_text(json.dumps(card))
    assert api.predict(api.load_model(folder), photos) == expected
