"""Run wherever there is a CUDA device. They need no DVC."""

import pytest
import torch

from halftone.api import load_model
from halftone.diagnostics.examine import examine
from halftone.diagnostics.profile import profile_steps
from halftone.formats.packed import PackedSplit
from halftone.training.interrupts import Interrupted
from halftone.training.setup import Setup
from tests.support import (
    STATEFUL,
    STATELESS,
    committed,
    job_for,
    run,
    small,
    stage,
    train,
    training_record,
    weights_bytes,
    write_params,
)

pytestmark = pytest.mark.gpu


def on_gpu(changes):
    return small({"runtime.device": "cuda", **changes})


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16", "fp16"])
def test_each_precision_learns(project, precision):
    record = training_record(
        train(on_gpu({"precision": precision, "epochs": 12, "batch_size": 25}), "speedrun")
    )
    assert record.hardware.device == "cuda" and not record.hardware.emulated
    assert record.history[-1].val_top1 > 0.4 and not (precision == "fp32" and record.hardware.tf32)


@pytest.mark.parametrize("variant", committed()["variants"])
def test_a_step_never_waits_for_the_gpu(project, variant):
    setup = Setup(job_for(on_gpu({"precision": "fp16", "batch_size": 8}), variant), torch.device("cuda", 0))
    steps = setup.timeline.steps(0)
    pairs = zip(steps, setup.loader.batches(steps), strict=True)
    setup.take_step(*next(pairs))
    torch.cuda.set_sync_debug_mode("error")
    try:
        outcome = setup.take_step(*next(pairs))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert outcome.is_cuda and outcome[0].isfinite()


@pytest.mark.parametrize("half_weights", [False, True])
def test_cuda_graphs_train_as_eager_steps_do(project, half_weights):
    changes = {"precision": "fp16", "recipes.tiny.drop_last": True, "recipes.tiny.half_weights": half_weights}
    eager, graphed = (
        training_record(train(on_gpu({**changes, "runtime.compile": c}))) for c in (False, True)
    )
    assert graphed.history[-1].train_loss == pytest.approx(eager.history[-1].train_loss, rel=0.03)


def test_a_deterministic_run_resumes_to_the_same_bytes(project):
    network = {"name": "vgg", "dropout": 0.2}
    recipe = {**STATEFUL, "network": network, "width": 0.125, "phases": []}
    params = on_gpu({"recipes.tiny": recipe, "precision": "fp16", "runtime.deterministic": True})
    try:
        unbroken = weights_bytes(train(params))
        with pytest.raises(Interrupted):
            train(params, stop_after=9)
        assert weights_bytes(train(params)) == unbroken
    finally:
        torch.use_deterministic_algorithms(False)


def test_diagnostics_run(project):
    folder = train(on_gpu({"precision": "fp16"}))
    record = examine(
        load_model(folder), PackedSplit(project / "data/prepared", "train"), training_record(folder)
    )
    assert all(layer.agreement > 0.9 for layer in record.formats["fp16"].layers)
    assert (
        profile_steps(job_for(on_gpu({"runtime.profile_operators": True})), project / "trace.json")["forward"]
        > 0
    )


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_match_one(project):
    alone = training_record(train(on_gpu({"recipes.tiny": STATELESS})))
    write_params(project, on_gpu({"recipes.tiny": STATELESS, "runtime.workers": 2}))
    run(project, *stage("train", "tiny"))
    together = training_record(project / "models/tiny")
    assert together.history[-1].val_loss == pytest.approx(alone.history[-1].val_loss, rel=1e-3)
