"""Run wherever there is a CUDA device. They need no DVC."""

import pytest
import torch

from halftone.api import load_model
from halftone.data.packed import PackedSplit
from halftone.evaluate.numerics import examine
from halftone.train.profile import profile_steps
from halftone.train.validation import Validator
from tests.gpu.cards import needs_real_card, on_gpu
from tests.support import (
    STATEFUL,
    STATELESS,
    job_for,
    run,
    stage,
    train,
    training_record,
    write_params,
)
from tests.train.stepping import Stepper

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16", "fp16"])
def test_each_precision_learns(project, precision):
    record = training_record(
        train(on_gpu({"precision": precision, "epochs": 12, "batch_size": 25}), "speedrun")
    )
    assert record.hardware.device == "cuda" and record.hardware.captured and not record.hardware.emulated
    assert record.history[-1].val_top1 > 0.4 and not (precision == "fp32" and record.hardware.tf32)


def test_the_numerics_probe_runs(project):
    folder = train(on_gpu({"precision": "fp16"}))
    train_split = PackedSplit(project / "data/prepared", "train")
    record = examine(load_model(folder), train_split, training_record(folder))
    assert all(layer.agreement > 0.9 for layer in record.formats["fp16"].layers)


@needs_real_card
def test_the_profiler_runs(project):
    job = job_for(on_gpu({"runtime.profile_operators": True}))
    assert profile_steps(job, project / "trace.json")["forward"] > 0


def test_prediction_convolves_in_fp32_and_never_touches_the_callers_tf32(project, monkeypatch):
    model, seen, allowed, convolve = load_model(train(on_gpu({"epochs": 1}))), [], [], torch._convolution
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    model.network.register_forward_hook(lambda *_: seen.extend(b.fp32_precision for b in backends))
    monkeypatch.setattr(torch, "_convolution", lambda *args: allowed.append(args[-1]) or convolve(*args))
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    model.outputs(torch.zeros(2, 3, 28, 28, device="cuda"))
    assert allowed == [False] * sum(isinstance(layer, torch.nn.Conv2d) for layer in model.network.modules())
    assert set(seen) == {"tf32"} and torch.backends.cudnn.allow_tf32 and torch.backends.cuda.matmul.allow_tf32


def test_cudnn_does_not_tune_for_rectangular_batches(photo_project):
    run, tuning = Stepper({"recipes.tiny": STATEFUL}, device="cuda"), []
    run.result.register_forward_hook(lambda *_: tuning.append(torch.backends.cudnn.benchmark))
    for phase in run.run.phases:
        Validator(run.run).score(phase.view)
    assert tuning == [True, False] and torch.backends.cudnn.benchmark


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_match_one(project):
    alone = training_record(train(on_gpu({"recipes.tiny": STATELESS})))
    write_params(project, on_gpu({"recipes.tiny": STATELESS, "runtime.workers": 2}))
    run(project, *stage("train", "tiny"))
    together = training_record(project / "models/tiny")
    assert together.history[-1].val_loss == pytest.approx(alone.history[-1].val_loss, rel=1e-3)
