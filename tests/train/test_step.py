import copy

import pytest
import torch

from halftone.train.optim.muon import orthogonalized
from halftone.train.optim.step_state import LossScale
from tests.support import STATELESS
from tests.train.stepping import Stepper, flat

OPTIMIZERS = {
    "sgd": {"name": "sgd", "lr": 0.1, "weight_decay": 0.01},
    "adam": {"name": "adam", "lr": 0.01, "weight_decay": 0.01},
    "adamw": {"name": "adamw", "lr": 0.01, "weight_decay": 0.01},
    "muon": {"name": "muon", "lr": 0.1, "head_lr": 1, "other_lr": 0.1},
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("good_steps", [0, 2])
def test_an_overflow_changes_nothing_but_the_scale(project, device, optimizer, precision, good_steps):
    run = Stepper({"precision": precision, "recipes.tiny.optimizer": OPTIMIZERS[optimizer]}, device=device)
    run.step.scale.value.fill_(64 if precision == "fp16" else 1)
    for step in run.steps[:good_steps]:
        run.take(step)
    before, gain = copy.deepcopy(run.step.state()), run.run.loader._normalizers[0]._gain
    usual = gain.clone()
    gain.fill_(3e38)
    skipped = run.take(run.steps[good_steps]).skipped
    gain.copy_(usual)

    after = run.step.state()
    assert run.run.runner.captured == (device == "cuda")
    assert skipped and after["scale"]["value"] == (32 if precision == "fp16" else 1)
    for part in ("network", "optimizer"):
        for name, tensor in before[part].items():
            assert "num_batches" in name or torch.equal(tensor, after[part][name]), name
    assert not run.take(run.steps[good_steps + 1]).skipped
    assert all(tensor.isfinite().all() for tensor in run.network.state_dict().values())


def test_the_dynamic_scale_grows_and_has_a_floor_and_a_fixed_one_stays():
    dynamic, fixed = (LossScale("fp16", setting, torch.device("cpu")) for setting in ("dynamic", 1024))
    for _ in range(2000):
        dynamic.update(torch.tensor(False))
    assert dynamic.value == 131072
    for _ in range(200):
        dynamic.update(torch.tensor(True))
        fixed.update(torch.tensor(True))
    assert (dynamic.value, fixed.value) == (1, 1024)


def test_clipping_sees_unscaled_gradients(project, device):
    def movement(precision):
        recipe = {**STATELESS, "clip_norm": 0.5, "schedule": {"name": "constant"}, "loss": {"scale": 1024}}
        run = Stepper({"precision": precision, "recipes.tiny": recipe}, device=device)
        before = flat(run.network)
        run.take(run.steps[0])
        return (flat(run.network) - before).norm().item()

    assert [movement("fp32"), movement("fp16")] == pytest.approx([0.05 * 0.5] * 2, rel=1e-3)


def test_muon_evens_out_singular_values(device):
    torch.manual_seed(0)
    matrices = [torch.randn(16, columns) * torch.logspace(0, -1, 16)[:, None] for columns in (64, 90)]
    matrices = [matrix.to(device) for matrix in (*matrices, matrices[0].T)]
    for matrix, result in zip(matrices, orthogonalized(matrices, torch.float32), strict=True):
        values = torch.linalg.svdvals(result.cpu())
        assert result.shape == matrix.shape and values.min() > 0.6 and values.max() < 1.3


def test_the_whitening_layer_freezes(project, device):
    run = Stepper(
        {"recipes.tiny.init": {"whitening_images": 50, "whitening_bias_epochs": 0.25}}, device=device
    )
    layer = run.network.whitening
    filters, biases = layer.weight.clone(), [layer.bias.detach().clone()]
    biases += [layer.bias.detach().clone() for _ in run]
    assert torch.equal(layer.weight, filters)
    assert not torch.equal(biases[0], biases[2]) and torch.equal(biases[2], biases[-1])


def test_the_average_follows_the_weights_until_its_epoch(project):
    run = Stepper({"recipes.tiny.average_decay": 0.5, "recipes.tiny.average_from_epoch": 2})
    lags = [(flat(run.result) - flat(run.network)).abs().max().item() for _ in run]
    assert max(lags[:14]) < 1e-6 < min(lags[14:17])
