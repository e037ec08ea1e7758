"""The stages' results on hard photos, held to scikit-learn's, SciPy's and plain PyTorch's."""

import csv
import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss, precision_recall_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_class_weight

from halftone import api
from halftone.data.packed import PREPARED_DIR, PackedSplit
from halftone.features.linear import DECAYS
from halftone.features.tables import FeatureTable, TableList, tables_of
from halftone.inference.export.write import Options, export_onnx
from tests.hard.photos import CLASSES, SIDE, TAGS, write_hard_photos
from tests.inference.ood_reference import whitened_distances
from tests.support import run_stages, small, training_record, with_backbone

PREPARE = ("download", "preprocess", "features")
PROBE = ("train@probe", "evaluate@probe")
# So weak that the head learns its training photos by heart, and is far too sure.
WEAK = 0.003


@pytest.fixture(scope="module")
def hard(tmp_path_factory):
    return write_hard_photos(tmp_path_factory.mktemp("hard"))


@pytest.fixture(scope="module")
def with_features(tmp_path_factory, hard, tiny_dinov2):
    with chdir(folder := tmp_path_factory.mktemp("features")):
        run_stages(with_backbone(tiny_dinov2, hard.folder, {"audit.enabled": True}), *PREPARE)
    return folder


@pytest.fixture
def run_probe(tmp_path, monkeypatch, hard, with_features, tiny_dinov2):
    monkeypatch.chdir(shutil.copytree(with_features, tmp_path / "project"))
    return lambda changes, *stages: run_stages(with_backbone(tiny_dinov2, hard.folder, changes), *stages)


def names_in(split):
    return list(PackedSplit(PREPARED_DIR, split).files.names)


def features_of(split):
    table = FeatureTable.load(TableList.load(tables_of("probe")).paths()[0])
    return table.of(PackedSplit(PREPARED_DIR, split)).astype(np.float64)


def regression(labels, decay, class_weight=None):
    model = LogisticRegression(
        C=1 / (decay * len(labels)), class_weight=class_weight, tol=1e-8, max_iter=5000
    )
    return make_pipeline(StandardScaler(), model).fit(features_of("train"), labels)


def predictions(split):
    with Path("data/scores/probe/predictions.csv").open(encoding="utf-8-sig") as file:
        rows = {row["file"]: row for row in csv.DictReader(file)}
    return [rows[name] for name in names_in(split)]


def summary():
    return json.loads(Path("metrics/summary.json").read_text())["probe"]


@pytest.mark.parametrize(("balance", "class_weight"), [("none", None), ("loss", "balanced")])
def test_a_probe_is_the_regression_that_does_best_on_validation(run_probe, hard, balance, class_weight):
    run_probe({"training.balance": balance}, *PROBE, "plot")
    train, val, test = (hard.labels_of(names_in(split)) for split in ("train", "val", "test"))
    weights = compute_class_weight(class_weight, classes=np.arange(3), y=train)
    fits = [regression(train, decay, class_weight) for decay in DECAYS[:7]]
    losses = [
        log_loss(val, fit.predict_proba(features_of("val")), sample_weight=weights[val]) for fit in fits
    ]
    best = int(np.argmin(losses))
    assert 0 < best < 5, "the photos must need some penalty, and not the most"

    record = training_record(Path("models/probe"))
    assert record.head_decays[record.kept_epoch - 1] == DECAYS[best]
    expected = fits[best].predict(features_of("test"))
    assert [row["predicted"] for row in predictions("test")] == [CLASSES[label] for label in expected]
    assert 0.5 < (expected == test).mean() < 0.85
    assert summary()["top1"] == pytest.approx((expected == test).mean(), abs=1e-4)
    assert summary()["balanced_top1"] == pytest.approx(balanced_accuracy_score(test, expected), abs=1e-4)


def test_the_temperature_is_the_likeliest_on_validation(run_probe, hard):
    run_probe({"training.weight_decay": WEAK}, *PROBE)
    fit, val = regression(hard.labels_of(names_in("train")), WEAK), hard.labels_of(names_in("val"))
    logits, half_an_error = fit.decision_function(features_of("val")), 0.5 / (len(val) + 1)
    targets = np.where(np.eye(3)[val], 1 - half_an_error, half_an_error / 2)

    def loss(logarithm):
        prior = (logarithm / 0.5) ** 2 / 2
        return prior - (targets * log_softmax(logits / np.exp(logarithm), 1)).sum()

    temperature = np.exp(minimize_scalar(loss).x)
    assert temperature > 1.5
    assert api.load_model("models/probe").card.temperature == pytest.approx(temperature, rel=0.02)
    expected = softmax(fit.decision_function(features_of("test")) / temperature, 1).max(1)
    assert [float(row["probability"]) for row in predictions("test")] == pytest.approx(expected, abs=0.01)


def test_after_calibration_each_label_is_cut_where_its_f1_on_validation_is_best(run_probe, hard, tmp_path):
    run_probe(hard.with_tags(tmp_path / "photos") | {"training.weight_decay": WEAK}, *PREPARE, *PROBE)
    assert api.load_model("models/probe").card.temperature > 1.3
    train, val = (np.array([hard.tags[name] for name in names_in(split)]) for split in ("train", "val"))
    for column, tag in enumerate(TAGS):
        scores = regression(train[:, column], WEAK).decision_function(features_of("val"))
        precision, recall, _ = precision_recall_curve(val[:, column], scores)
        best = (2 * precision * recall / (precision + recall).clip(1e-9)).max()
        answers = [tag in row["predicted"] for row in predictions("val")]
        assert best < 0.9 and f1_score(val[:, column], answers) == pytest.approx(best)


def test_the_audit_finds_every_planted_copy_and_no_other(run_probe, hard):
    run_probe({"audit.enabled": True}, "audit")
    with Path("metrics/audit/near_duplicates.csv").open(encoding="utf-8-sig") as file:
        pairs = {row["file_b"]: row["file_a"] for row in csv.DictReader(file)}
    assert pairs == hard.originals


@pytest.mark.parametrize("audit", [False, True])
def test_the_score_without_leaks_is_that_of_the_photos_that_are_no_copies(run_probe, hard, audit):
    run_probe({"training.weight_decay": WEAK, "audit.enabled": audit}, "audit", *PROBE, "plot")
    fit, names = regression(hard.labels_of(names_in("train")), WEAK), names_in("test")
    right, copied = (
        fit.predict(features_of("test")) == hard.labels_of(names),
        np.isin(names, [*hard.originals]),
    )
    assert copied.sum() == 8 and right[copied].mean() > right[~copied].mean() + 0.2
    assert summary()["top1"] == pytest.approx(right.mean(), abs=1e-4)
    assert summary()["top1_without_leaks"] == pytest.approx(right[~copied].mean(), abs=1e-4)


# A network that is trained from scratch.


def pixels_of(hard, split):
    names = [name for name in hard.labels if name.startswith(split) and name not in hard.originals]
    return np.stack([np.asarray(Image.open(hard.folder / name)) for name in names]), hard.labels_of(names)


def normalised(pixels):
    images = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return torch.from_numpy(images).permute(0, 3, 1, 2).float()


@pytest.fixture(scope="module")
def trained(tmp_path_factory, hard):
    """The model's folder, and the images and logits of its first epoch."""
    changes = {"dataset": str(hard.folder), "limit": None, "epochs": 4, "batch_size": 15}
    changes |= {"recipes.tiny.image_size": SIDE, "recipes.tiny.evaluation": {"tta": "mirror"}}
    changes |= {"recipes.tiny.augment": {"padding": 0, "flip": "none", "mixup": 0.4}}
    seen = []

    def note(module, inputs, logits):
        if module.training and inputs[0].shape[1:] == (3, SIDE, SIDE) and logits.dim() == 2:
            seen.append((inputs[0].detach().clone(), logits.detach().clone()))

    with chdir(folder := tmp_path_factory.mktemp("trained")):
        run_stages(small(changes), "download", "preprocess")
        with torch.nn.modules.module.register_module_forward_hook(note):
            run_stages(small(changes), "train@tiny")
    return folder / "models/tiny", *map(torch.cat, zip(*seen[:10], strict=True))


def test_mixup_weighs_each_label_as_it_weighs_its_pixels(hard, trained):
    (folder, images, logits), (pixels, labels) = trained, pixels_of(hard, "train")
    photos, mixed = (part.flatten(1).double().T for part in (normalised(pixels), images))
    shares = torch.linalg.lstsq(photos, mixed).solution.T
    assert (shares > 0.01).sum() > 1.5 * len(shares) and np.allclose(shares.sum(1), 1, atol=1e-4)
    expected = torch.nn.functional.cross_entropy(logits.double(), shares @ torch.eye(3).double()[labels])
    assert training_record(folder).history[0].train_loss == pytest.approx(expected.item(), rel=1e-4)


@pytest.fixture(scope="module")
def exported(tmp_path_factory, trained):
    export_onnx(trained[0], path := tmp_path_factory.mktemp("onnx") / "tiny.onnx", Options(pass_rate=0.8))
    session = onnxruntime.InferenceSession(path)
    return lambda output, pixels: session.run([output], {"pixels": pixels})[0]


@torch.no_grad()
def test_an_exported_model_averages_an_image_and_its_mirror(hard, trained, exported):
    model, (pixels, _) = api.load_model(trained[0], "cpu"), pixels_of(hard, "test")
    plain, mirrored = (model.network(normalised(own)).numpy() for own in (pixels, pixels[:, :, ::-1]))
    expected = softmax((plain + mirrored) / 2 / model.card.temperature, 1)
    assert np.abs(softmax(plain / model.card.temperature, 1) - expected).max() > 0.05
    np.testing.assert_allclose(exported("probabilities", pixels), expected, atol=1e-4)


@torch.no_grad()
def test_an_exported_model_knows_the_images_nearest_to_its_training_set(hard, trained, exported):
    network, features = api.load_model(trained[0], "cpu").network, []
    head = [layer for layer in network.modules() if isinstance(layer, torch.nn.Linear)][-1]
    head.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0].numpy()))
    (train, labels), (val, _) = pixels_of(hard, "train"), pixels_of(hard, "val")
    for pixels in (train, val):
        network(normalised(pixels))
    distances = whitened_distances(features[0], labels, features[1])

    np.testing.assert_allclose(exported("distance", val), distances, atol=0.01)
    known = exported("known", val)
    assert 0.8 <= known.mean() <= 0.83 and distances[known].max() < distances[~known].min() + 0.02
