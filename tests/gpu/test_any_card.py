"""The defaults suit each generation of card, and one that cannot be used is never passed over in silence."""

import os
import warnings

import pytest
import torch

from halftone.api import load_model
from halftone.core.device.select import pick_device
from halftone.core.errors import HalftoneError
from halftone.models.model_card import ModelCard
from halftone.train.interrupts import Interrupted
from tests.gpu.cards import SIMULATED, needs_simulated_card, on_gpu
from tests.support import committed, run_stages, small, train, training_record, weights_bytes, with_backbone

DEFAULT = {"precision": committed()["precision"], "epochs": 1}


@pytest.mark.gpu
@needs_simulated_card
@pytest.mark.parametrize(("model", "precision"), [("t4", "fp16"), ("a100", "bf16")])
def test_the_default_precision_suits_the_card(project, card, capsys, model, precision):
    card(model)
    by_hand = weights_bytes(train(on_gpu({**DEFAULT, "precision": precision})))
    with warnings.catch_warnings(action="error", category=UserWarning):
        folder = train(on_gpu(DEFAULT))
    assert load_model(folder).card.precision == precision and weights_bytes(folder) == by_hand
    assert training_record(folder).hardware.captured and "warning" not in capsys.readouterr().out


@pytest.mark.gpu
@needs_simulated_card
def test_a_run_that_moves_to_another_card_keeps_its_precision(project, card):
    card("t4")
    unbroken = weights_bytes(train(params := on_gpu(DEFAULT)))
    with pytest.raises(Interrupted):
        train(params, stop_after=2)
    card("h100")
    assert weights_bytes(folder := train(params)) == unbroken and load_model(folder).card.precision == "fp16"


@pytest.mark.gpu
@needs_simulated_card
def test_a_probe_records_the_precision_of_its_features(tmp_path, monkeypatch, photos, tiny_dinov2, card):
    monkeypatch.chdir(tmp_path)
    card("t4")
    params = with_backbone(tiny_dinov2, photos, {"precision": "auto", "runtime.device": "cuda"})
    run_stages(params, "download", "preprocess", "features", "train@probe")
    assert ModelCard.load(tmp_path / "models/probe/model.json").precision == "fp16"


@pytest.mark.gpu
@needs_simulated_card
def test_a_card_too_old_for_this_torch_is_named(card):
    card("p100")
    with pytest.raises(HalftoneError, match=r"compute capability 6\.0.*runtime\.device=cpu"):
        pick_device("auto")
    assert pick_device("cpu").type == "cpu"


@pytest.mark.skipif(SIMULATED or torch.cuda.is_available(), reason="needs a torch that finds no card")
def test_a_card_that_torch_cannot_use_stops_the_run_with_the_cause(project, tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 'GPU 0: Tesla T4 (UUID: GPU-1)'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    params = small({"runtime.device": "auto", "epochs": 1})
    with pytest.raises(HalftoneError, match=r"has Tesla T4, but PyTorch cannot use it: .*(driver|no CUDA)"):
        run_stages(params, "train@tiny")
    with monkeypatch.context() as cpu_only, pytest.raises(HalftoneError, match="has no CUDA"):
        cpu_only.setattr(torch.version, "cuda", None)
        run_stages(params, "train@tiny")
    assert not (project / "models").exists()

    run_stages(small({"runtime.device": "cpu", "epochs": 1}), "train@tiny")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run_stages(params, "train@tiny")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    program.write_text("#!/bin/sh\necho 'No devices were found'\nexit 6\n")
    run_stages(params, "train@tiny")
    assert training_record(project / "models/tiny").hardware.device == "cpu"


@pytest.mark.gpu
def test_calibration_starts_from_the_settings_of_evaluation(project, monkeypatch):
    def note(*_):
        seen.extend([torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32])

    monkeypatch.setattr("halftone.train.launch.calibrate", note)
    seen = []
    run_stages(on_gpu({"precision": "fp16", "epochs": 1}), "train@tiny")
    assert seen == [False, False]
