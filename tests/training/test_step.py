import copy
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from halftone.training.learner import Outcome
from halftone.training.loss_scale import LossScale
from halftone.training.muon import orthogonalized
from halftone.training.setup import Setup
from tests.support import STATEFUL, STATELESS, committed, job_for, small

OPTIMIZERS = {
    "sgd": {"name": "sgd", "lr": 0.1, "weight_decay": 0.01},
    "adam": {"name": "adam", "lr": 0.01, "weight_decay": 0.01},
    "adamw": {"name": "adamw", "lr": 0.01, "weight_decay": 0.01},
    "muon": {"name": "muon", "lr": 0.1, "head_lr": 1, "other_lr": 0.1},
}


def set_up(changes, name="tiny", device="cpu"):
    setup = Setup(job_for(small(changes), name), torch.device(device))
    steps = setup.timeline.steps(0)
    return setup, zip(steps, setup.loader.batches(steps), strict=True)


def flat(network):
    return torch.cat([parameter.detach().float().flatten() for parameter in network.parameters()])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("good_steps", [0, 2])
def test_an_overflow_changes_nothing_but_the_scale(project, optimizer, precision, good_steps):
    setup, steps = set_up({"precision": precision, "recipes.tiny.optimizer": OPTIMIZERS[optimizer]})
    setup.learner.scale.value.fill_(64 if precision == "fp16" else 1)
    for _ in range(good_steps):
        setup.take_step(*next(steps))
    before = copy.deepcopy(setup.learner.state())
    step, (batch,) = next(steps)
    outcome = Outcome(*setup.take_step(step, [replace(batch, images=batch.images * 3e38)]).tolist())

    after = setup.learner.state()
    assert outcome.skipped and after["scale"]["value"] == (32 if precision == "fp16" else 1)
    for part in ("network", "optimizer"):
        for name, tensor in before[part].items():
            assert "num_batches" in name or torch.equal(tensor, after[part][name]), name
    assert not Outcome(*setup.take_step(*next(steps)).tolist()).skipped
    assert all(tensor.isfinite().all() for tensor in setup.learner.network.state_dict().values())


def test_the_dynamic_scale_grows_and_has_a_floor_and_a_fixed_one_stays():
    dynamic, fixed = (LossScale("fp16", setting, torch.device("cpu")) for setting in ("dynamic", 1024))
    for _ in range(2000):
        dynamic.update(torch.tensor(False))
    assert dynamic.value == 131072
    for _ in range(200):
        dynamic.update(torch.tensor(True))
        fixed.update(torch.tensor(True))
    assert (dynamic.value, fixed.value) == (1, 1024)


def test_clipping_sees_unscaled_gradients(project):
    def movement(precision):
        recipe = {**STATELESS, "clip_norm": 0.5, "schedule": {"name": "constant"}, "loss": {"scale": 1024}}
        setup, steps = set_up({"precision": precision, "recipes.tiny": recipe})
        before = flat(setup.learner.network)
        setup.take_step(*next(steps))
        return (flat(setup.learner.network) - before).norm().item()

    assert [movement("fp32"), movement("fp16")] == pytest.approx([0.05 * 0.5] * 2, rel=1e-3)


def test_muon_evens_out_singular_values():
    torch.manual_seed(0)
    matrix = torch.randn(16, 64) * torch.logspace(0, -1, 16)[:, None]
    for oriented in (matrix, matrix.T):
        values = torch.linalg.svdvals(orthogonalized(oriented))
        assert values.min() > 0.6 and values.max() < 1.3


def test_the_whitening_layer_freezes(project):
    setup, steps = set_up({"recipes.tiny.init": {"whitening_images": 50, "whitening_bias_epochs": 0.25}})
    layer = setup.learner.network.whitening
    filters, biases = layer.weight.clone(), [layer.bias.detach().clone()]
    for step in steps:
        setup.take_step(*step)
        biases.append(layer.bias.detach().clone())
    assert torch.equal(layer.weight, filters)
    assert not torch.equal(biases[0], biases[2]) and torch.equal(biases[2], biases[-1])


class HostTraffic(TorchDispatchMode):
    """Notes every operation on a CPU tensor. Reading from a meta tensor raises by itself."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [
            value for value in torch.utils._pytree.tree_leaves((args, kwargs)) if torch.is_tensor(value)
        ]
        if any(tensor.is_cpu and tensor.dim() for tensor in tensors):
            self.seen.append(function)
        # The one kernel without a meta version; it writes in place and returns nothing.
        return (
            None if function.overloadpacket is torch.ops.aten._fused_sgd_ else function(*args, **kwargs or {})
        )


@pytest.mark.parametrize("variant", [*committed()["variants"], "tiny"])
def test_a_step_stays_on_the_device_and_never_reads_from_it(project, variant):
    changes = {"precision": "fp16", "batch_size": 8, "recipes.tiny": {**STATEFUL, "clip_norm": 1}}
    setup, steps = set_up(changes, variant, "meta")
    first, (batch,) = next(steps)
    assert batch.images.is_meta and batch.images.is_contiguous(memory_format=torch.channels_last)
    assert setup.loader.resident(setup.phases[0]).dtype == torch.uint8
    with HostTraffic() as traffic:
        outcomes = [setup.take_step(first, [batch]), setup.take_step(*next(steps))]
    assert traffic.seen == [] and all(outcome.is_meta for outcome in outcomes)
