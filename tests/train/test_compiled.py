"""Every augmentation and option through Inductor, with one worker and with two, held to eager steps.

A compilation takes many seconds, so each case holds as many options as go together.
"""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from halftone.config.recipe import Augment, Loss
from halftone.train.build import build_run
from tests.hard.photos import write_hard_photos
from tests.support import (
    STATELESS,
    job_for,
    run,
    run_stages,
    small,
    stage,
    train,
    training_record,
    write_params,
)

EVERY_AUGMENTATION = {
    **{
        "crop": "resized",
        "min_area": 0.5,
        "flip_vertical": True,
        "rotate": 20,
        "randaugment": 9,
        "erase": 0.5,
    },
    **{"brightness": 0.3, "contrast": 0.3, "saturation": 0.3, "hue": 0.1, "mixup": 0.4, "cutmix": 1},
}
SHORT = {"epochs": 1, "batch_size": 16, "drop_last": True, "schedule": {"name": "constant"}}
# With the number of workers. Compiling takes long, so the other cases are left to `make test-all`.
IN_CI = {("augmented", 1), ("muon", 2)}
CASES = {
    "augmented": {
        "precision": "fp16",
        "recipes.tiny": {
            **STATELESS,
            **SHORT,
            "augment": EVERY_AUGMENTATION,
            "loss": {"smoothing": 0.1, "smoothing_over": "others", "scale": 64},
            "optimizer": {"name": "sgd", "lr": 0.02, "nesterov": True, "weight_decay": 0.01},
            "balance": "loss",
            "half_weights": True,
        },
    },
    # Muon's is the only update that is compiled. It magnifies rounding, so half precision would hide a fault.
    "muon": {
        "runtime.resident_mb": 0,
        "recipes.tiny": {
            **SHORT,
            "network": {"name": "speedrun", "channels": [8], "activation": "silu", "lean_pooling": True},
            **{"image_size": 32, "enlarge": True, "balance": "sampling"},
            **{"clip_norm": 0.5, "average_decay": 0.5},
            "init": {"identity": True, "whitening_images": 50},
            "optimizer": {"name": "muon", "lr": 0.02, "head_lr": 1, "other_lr": 1},
            "augment": {"padding": 2, "pad_mode": "reflect", "flip": "alternating"},
        },
    },
    # On photos with several labels each.
    "transformer": {
        "precision": "bf16",
        "recipes.tiny": {
            **SHORT,
            "network": {
                **{
                    "name": "pretrained",
                    "model": "vit_small_patch14_dinov2",
                    "download": False,
                    "frozen": 0.3,
                },
                "arguments": {"depth": 1, "embed_dim": 24, "init_values": 1},
            },
            **{"image_size": 28, "fit": "whole", "balance": "loss"},
            "optimizer": {"name": "sgd", "lr": 0.01, "layer_decay": 0.8},
            "loss": {"smoothing": 0.1},
            "augment": {"flip": "none"},
        },
    },
}
# Of the distance that training moves the weights. Fused kernels round less often than eager ones.
TOLERANCES = {"fp32": 0.005, "fp16": 0.01, "bf16": 0.03}


@pytest.mark.parametrize(("block", "settings"), [("augment", Augment), ("loss", Loss)])
def test_the_cases_leave_out_no_option(block, settings):
    blocks = [case["recipes.tiny"].get(block, {}) for case in CASES.values()]
    for name, field in settings.model_fields.items():
        assert any(own.get(name, field.default) != field.default for own in blocks), name


def weights_in(folder, names):
    stored = load_file(folder / "model.safetensors")
    return torch.cat([stored[name].flatten() for name in names])


@pytest.fixture
def case(request, tmp_path_factory):
    """Its project and parameters, and a check against an eager run."""
    folder, changes = tmp_path_factory.mktemp(request.param), dict(CASES[request.param])
    if request.param == "transformer":
        changes |= write_hard_photos(folder / "hard").with_tags(folder / "photos")
    (folder / "custom").mkdir()
    shutil.copy(Path(__file__).parents[1] / "nets.py", folder / "custom")
    # Two micro-batches give BatchNorm the same images as two workers do.
    params = small(changes | {"training.accumulation": 2})
    with chdir(folder):
        run_stages(params, "download", "preprocess")
        start = dict(build_run(job_for(params), torch.device("cpu")).step.network.named_parameters())
        eager, record = weights_in(model := train(params), start), training_record(model)
    moved = (eager - torch.cat([weight.detach().flatten() for weight in start.values()])).norm()
    assert record.steps == 6 and not record.skipped_steps and not record.hardware.compiled and moved > 0.01

    def check(workers):
        own, tolerance = training_record(model), TOLERANCES[params["precision"]]
        assert own.hardware.compiled and not own.hardware.fallbacks and own.hardware.workers == workers
        assert own.history[0].train_loss == pytest.approx(record.history[0].train_loss, rel=tolerance / 10)
        assert (weights_in(model, start) - eager).norm() < tolerance * moved

    return folder, changes | {"runtime.compile": True}, check


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "workers"),
    [
        pytest.param(name, workers, marks=[pytest.mark.long] * ((name, workers) not in IN_CI))
        for name in CASES
        for workers in (1, 2)
    ],
    indirect=["case"],
)
def test_compiled_steps_train_as_eager_ones_do(case, workers):
    folder, changes, check = case
    write_params(folder, small(changes | {"runtime.workers": workers, "training.accumulation": 2 // workers}))
    run(folder, *stage("train", "tiny"), env={"TORCHINDUCTOR_CACHE_DIR": str(folder.parent / "compiled")})
    check(workers)
