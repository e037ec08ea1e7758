"""Whole stages, each on simulated cards of its own. Real ones are used by test_gpu.py."""

import json
import shutil
import tarfile

import pytest
import torch
from safetensors.torch import load_file

from halftone.features.tables import FeatureTable
from tests.gpu.cards import needs_simulated_processes, simulated_cards
from tests.gpu.test_capture import EVERYTHING
from tests.support import (
    STATELESS,
    prepare,
    run,
    run_stages,
    small,
    stage,
    train,
    training_record,
    weights_bytes,
    with_backbone,
    write_params,
)

pytestmark = [pytest.mark.slow, needs_simulated_processes]
TWO = {"runtime.device": "auto", "runtime.workers": 2}


def trained_on_two_cards(project, cards, changes):
    write_params(project, small({**TWO, **changes}))
    run(project, *stage("train", "tiny"), env=cards)
    return project / "models/tiny"


def test_two_cards_replay_graphs_and_train_as_one_worker_does(project, tmp_path):
    changes = {"recipes.tiny": STATELESS, "batch_size": 9, "recipes.tiny.augment.mixup": 0.4, "epochs": 2}
    alone = {
        name: tensor.clone()
        for name, tensor in load_file(train(small(changes)) / "model.safetensors").items()
    }
    history = training_record(project / "models/tiny").history
    record = training_record(folder := trained_on_two_cards(project, simulated_cards(tmp_path, 2), changes))
    assert record.hardware.captured and record.hardware.workers == 2 and record.hardware.device == "cuda"
    torch.testing.assert_close(load_file(folder / "model.safetensors"), alone, atol=1e-5, rtol=0)
    assert [row.train_loss for row in record.history] == pytest.approx(
        [row.train_loss for row in history], 1e-5
    )


@pytest.mark.long
@pytest.mark.parametrize(
    "changes",
    [
        {"recipes.tiny": EVERYTHING},
        {"recipes.tiny.half_weights": True, "recipes.tiny.init.whitening_images": 20},
    ],
)
def test_two_cards_give_the_same_bytes_replayed_and_eager(photo_project, tmp_path, changes):
    cards, changes = simulated_cards(tmp_path, 2), {**changes, "precision": "fp16"}
    replayed = weights_bytes(folder := trained_on_two_cards(photo_project, cards, changes))
    assert training_record(folder).hardware.captured
    changes |= {"runtime.cuda_graphs": False, "runtime.resident_mb": 0}
    assert weights_bytes(trained_on_two_cards(photo_project, cards, changes)) == replayed


def test_features_are_shared_among_the_cards(tmp_path, monkeypatch, photos, tiny_dinov2):
    params = with_backbone(tiny_dinov2, photos, {"runtime.device": "cpu"})
    monkeypatch.chdir(project := prepare(tmp_path / "project", params).parents[1])
    run_stages(params, "features")
    (file,) = (project / "data/features/tables").iterdir()
    alone = FeatureTable.load(file)
    shutil.rmtree(project / "data/features")
    shutil.rmtree(project / ".work/features")

    write_params(project, with_backbone(tiny_dinov2, photos, TWO))
    run(project, *stage("features"), env=simulated_cards(tmp_path, 2))
    (shared,) = map(FeatureTable.load, (project / "data/features/tables").iterdir())
    assert all(card.read_text() for card in (tmp_path / "cards").iterdir())
    assert shared.extraction.hardware.workers == 2 and (shared.keys == alone.keys).all()
    torch.testing.assert_close(shared.features, alone.features, atol=1e-4, rtol=0)


@pytest.mark.long
def test_real_photos_go_through_dvc_resident_streamed_and_on_two_cards(dvc_project, real_data, tmp_path):
    with tarfile.open(real_data / "imagenette-160-subset.tgz") as archive:
        archive.extractall(tmp_path, filter="data")
    changes = {"dataset": str(tmp_path / "imagenette2-160"), "variants": ["fast_resnet"], "limit": 48}
    changes |= {
        "data.image_size": 224,
        "width": 0.0625,
        "epochs": 3,
        "batch_size": 32,
        "runtime.device": "auto",
    }
    write_params(dvc_project, small(changes))
    cards, folder, results = simulated_cards(tmp_path, 2), dvc_project / "models/fast_resnet", []
    for where, settings in (
        ("resident", []),
        ("streamed", ["--force", "-S", "runtime.resident_mb=0", "-S", "runtime.loader_processes=2"]),
        ("streamed", ["-S", "runtime.workers=2"]),
    ):
        shown = run(dvc_project, "dvc", "exp", "run", "-S", "precision=fp16", *settings, env=cards).stdout
        record = training_record(folder)
        assert f"The training images are {where}." in shown and record.history[-1].image_size == 224
        assert record.hardware.captured and not record.hardware.fallbacks
        assert "top1" in json.loads((dvc_project / "metrics/summary.json").read_text())["fast_resnet"]
        assert list((dvc_project / "metrics/plots").glob("*.png"))
        results.append((record.hardware.workers, weights_bytes(folder)))
    assert results[0] == results[1] and results[2][0] == 2
