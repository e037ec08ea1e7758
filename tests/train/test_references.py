"""Whole steps against torch's own optimisers, and against formulas written out here."""

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import AveragedModel

from tests.support import STATELESS, TINY
from tests.train.stepping import Stepper, flat

REFERENCES = {
    "sgd": ({"name": "sgd"}, torch.optim.SGD, {"momentum": 0.9}),
    "sgd without momentum": ({"name": "sgd", "momentum": 0}, torch.optim.SGD, {}),
    "nesterov": ({"name": "sgd", "nesterov": True}, torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
    "adam": ({"name": "adam"}, torch.optim.Adam, {}),
    "adamw": ({"name": "adamw"}, torch.optim.AdamW, {}),
}


def assert_moved_alike(ours, reference, start, tolerance):
    for (name, mine), theirs, origin in zip(
        ours.named_parameters(), reference.parameters(), start.parameters(), strict=True
    ):
        assert (mine.cpu() - theirs).norm() <= tolerance * (theirs - origin).norm(), name


@pytest.mark.parametrize("method", REFERENCES)
@pytest.mark.parametrize(("schedule", "accumulation"), [("constant", 3), ("one_cycle", 1)])
def test_optimisers_match_torchs(project, device, method, schedule, accumulation):
    config, optimizer_class, arguments = REFERENCES[method]
    lr = 0.02 if config["name"] == "sgd" else 0.001
    config = {**config, "lr": lr, "lr_scale": 0.5, "head_lr_scale": 3, "lr_batch_size": 4}
    config |= {"weight_decay": 0.3, "no_decay": ["bias"]}
    recipe = {**STATELESS, "optimizer": config, "schedule": {"name": schedule}, "epochs": 2}
    run = Stepper({"recipes.tiny": {**recipe, "clip_norm": 1.0, "accumulation": accumulation}}, device=device)

    start, twin = run.twin(), run.twin()
    body, head, rate = twin[0], twin[-1], lr * 0.5 * 16 / 4
    groups = [
        {"params": [body.weight], "lr": rate, "weight_decay": 0.3},
        {"params": [body.bias], "lr": rate, "weight_decay": 0},
        {"params": [head.weight], "lr": 3 * rate, "weight_decay": 0.3},
        {"params": [head.bias], "lr": 3 * rate, "weight_decay": 0},
    ]
    optimizer = optimizer_class(groups, **arguments)
    cycle = schedule == "one_cycle" and torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        [group["lr"] for group in groups],
        run.total_steps,
        cycle_momentum=config.get("momentum") != 0,
        max_momentum=0.9,
    )
    for images, labels in run:
        optimizer.zero_grad()
        cross_entropy(twin(images), labels).backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
        optimizer.step()
        if cycle:
            cycle.step()
    assert_moved_alike(run.network, twin, start, 2e-3)


def newton_schulz_by_singular_values(matrix):
    """Three iterations act on each singular value alone."""
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return (left * values @ right).float()


@pytest.mark.parametrize("whitened", [True, False])
def test_muon_matches_airbenchs_formulas(project, device, whitened):
    config = {"name": "muon", "lr": 0.2, "momentum": 0.6, "head_lr": 8, "other_lr": 0.6, "lr_scale": 0.5}
    config |= {"lr_batch_size": 32, "sgd_momentum": 0.85, "sgd_decay_per_step": 0.05}
    # Without whitening the first filters are a tall matrix, 32 by 27.
    network = {"name": "speedrun", "channels": [32, 16]}
    recipe = {**TINY, "network": network, "optimizer": config, "schedule": {"name": "linear"}, "epochs": 1}
    recipe |= {"drop_last": True, "init": {"whitening_images": 50 * whitened, "whitening_bias_epochs": 0.5}}
    run = Stepper({"recipes.tiny": recipe}, device=device)

    twin = run.twin()
    if whitened:
        twin.whitening.bias.requires_grad_()
    trained = {name: weight for name, weight in twin.named_parameters() if weight.requires_grad}
    filters = {weight: torch.zeros_like(weight) for weight in trained.values() if weight.dim() == 4}
    groups = []
    for name, weight in trained.items():
        if weight.dim() < 4:
            lr, steps = 8 if "head" in name else 0.6, 3 if "whitening" in name else 6
            groups.append({"params": [weight], "peak": lr / 4, "weight_decay": 0.05 / lr, "steps": steps})
    sgd = torch.optim.SGD(groups, momentum=0.85, nesterov=True)
    for step, (images, labels) in enumerate(run):
        before = run.twin()
        before.load_state_dict(twin.state_dict())
        twin.zero_grad()
        cross_entropy(twin(images), labels).backward()
        for group in sgd.param_groups:
            group["lr"] = group["peak"] * max(0, 1 - step / group["steps"])
        sgd.step()
        with torch.no_grad():
            for weight, velocity in filters.items():
                velocity.mul_(0.6).add_(weight.grad)
                update = newton_schulz_by_singular_values((weight.grad + 0.6 * velocity).flatten(1))
                weight.mul_(len(weight) ** 0.5 / weight.norm())
                weight.sub_(update.view(weight.shape), alpha=0.1 * (1 - step / 6))
        # A GPU iterates in bf16.
        assert_moved_alike(run.network, twin, before, 0.005 if device == "cpu" else 0.08)
        twin.load_state_dict(run.network.state_dict())


def test_the_weight_average_matches_torchs(project, device):
    def blend(average, current, count):
        decay = min(0.6, (1 + (count - 1)) / (10 + (count - 1)))
        return decay * average + (1 - decay) * current

    run = Stepper({"recipes.tiny.average_decay": 0.6}, device=device)
    reference = AveragedModel(run.twin(), avg_fn=blend, use_buffers=True)
    reference.update_parameters(run.twin())
    for _ in run:
        reference.update_parameters(run.twin())
    assert (flat(run.result) - flat(run.network)).abs().max() > 1e-4
    for name, expected in reference.module.state_dict().items():
        if expected.is_floating_point():
            torch.testing.assert_close(run.result.state_dict()[name].cpu(), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_tf32_is_on_or_off_in_both_passes(project, precision):
    wanted, seen = precision == "tf32" and torch.cuda.get_device_capability()[0] >= 8, []
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = not wanted

    def note(*_):
        seen.extend([torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32])

    run = Stepper({"precision": precision, "runtime.cuda_graphs": False}, device="cuda")
    run.network.register_forward_hook(note)
    run.network.head.weight.register_hook(note)
    next(iter(run))
    assert len(seen) >= 4 and set(seen) == {wanted}
