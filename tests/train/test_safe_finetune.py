"""Fine-tuning a small network with BatchNorm, with no option set."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from halftone.train import launch, worker
from halftone.train.interrupts import Interrupted, Interrupts
from tests.support import job_for, run, run_stages, small, stage, training_record, weights_bytes, write_params

MODEL = Path("models/finetune")
MOBILENET = "timm/mobilenetv4_conv_small.e2400_r224_in1k"


def finetune(changes=None, model="test_resnet"):
    network = {"recipes.finetune.network.model": model, "recipes.finetune.network.download": "/" in model}
    base = {"variants": ["finetune"], "data.image_size": 32, "epochs": 2, "runtime.snapshot_every": 1}
    params = small(base | network | (changes or {}))
    run_stages(params, "features")
    return params


def test_the_weights_move_and_batch_norms_statistics_do_not(project, device):
    run_stages(finetune({"runtime.device": device}), "train@finetune")
    first, last = (load_file(MODEL / f"snapshots/epoch-000{epoch}/model.safetensors") for epoch in (1, 2))
    moved = {name for name in last if not torch.equal(first[name], last[name])}
    assert any("conv" in name for name in moved) and any("bn" in name for name in moved)
    # Untrained, they are 0 and 1.
    assert all((last[name] == 0).all() for name in last if name.endswith("running_mean"))
    assert not any("running" in name for name in moved)
    assert training_record(MODEL).hardware.captured == (device == "cuda")


@pytest.mark.parametrize(("changes", "lr"), [({}, 0.00015 / 4), ({"training.lr": 0.0002}, 0.0002)])
def test_its_learning_rate_is_a_quarter_unless_the_user_sets_one(project, changes, lr):
    changes = {**changes, "epochs": 1, "recipes.finetune.schedule": {"name": "constant"}}
    run_stages(finetune(changes), "train@finetune")
    assert training_record(MODEL).history[0].lr == pytest.approx(lr)


class AtOnce(Interrupts):
    pending = 15


# The first epoch meets the target, and is worse than the start.
HARMFUL = {"training.lr": 0.003, "recipes.finetune.stop.target": 0.01}


def interrupted(params):
    with pytest.raises(Interrupted):
        job = launch._with_head(job_for(params, "finetune"))
        worker.train(job, torch.device("cpu"), interrupts=AtOnce(None))


def test_the_start_is_still_the_best_after_a_resume_and_a_target(project, capsys):
    run_stages(params := finetune(HARMFUL), "train@finetune")
    record, expected = training_record(MODEL), weights_bytes(MODEL)
    assert record.kept_epoch == 0 and 0.01 < record.history[-1].val_top1 < record.start["top1"]
    interrupted(params)
    run_stages(params, "train@finetune")
    assert "Resuming finetune" in capsys.readouterr().out
    assert weights_bytes(MODEL) == expected and training_record(MODEL).start == record.start


@pytest.mark.slow
@pytest.mark.long
def test_two_workers_end_at_the_same_start(project):
    run_stages(params := finetune(HARMFUL), "train@finetune")
    expected = weights_bytes(MODEL)
    params["runtime"]["workers"] = 2
    write_params(project, params)
    run(project, *stage("train", "finetune"))
    assert training_record(MODEL).hardware.workers == 2 and weights_bytes(MODEL) == expected


@pytest.mark.slow
def test_training_does_not_wreck_a_pretrained_mobilenet(tmp_path, monkeypatch):
    """By the epochs themselves, since the best checkpoint would hide the harm."""
    monkeypatch.chdir(tmp_path)
    data = {"limit": 400, "data.val_fraction": 0.3}
    run_stages(small(data), "download", "preprocess")
    run_stages(finetune(data | {"data.image_size": 64}, MOBILENET), "train@finetune")
    record = training_record(MODEL)
    assert record.start["top1"] > 0.6
    assert record.history[-1].val_top1 > record.start["top1"] - 0.04
