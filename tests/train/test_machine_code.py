"""The compiled step, built down to an H100's machine code with no GPU. Nothing that is built runs."""

import json
import sys
from pathlib import Path

import pytest
import torch

from halftone.core.params import load_params
from halftone.train.build import build_run
from tests.support import ROOT, STATEFUL, job_for, run, small, write_params
from tests.train.test_compiled import EVERY_AUGMENTATION

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or not torch.version.cuda, reason="needs a CUDA build of torch"
    ),
]
# In an ELF header.
NVIDIA_MACHINE = 190


def built(project, changes):
    """For each compiled graph that a step calls, its number of kernels."""
    write_params(project, small({"runtime.device": "cuda", **changes}))
    # The simulated card cannot be taken out of a process, and must stand in for a real one too.
    environment = {"PYTHONPATH": f"{ROOT}:{ROOT}/src:{ROOT}/tests/card", "CUDA_VISIBLE_DEVICES": ""}
    run(project, sys.executable, "-m", "tests.train.test_machine_code", env=environment)
    return json.loads((project / "kernels.json").read_text())


def test_the_whole_step_of_the_record_recipe_builds(project):
    changes = {"variants": ["speedrun_record"], "preset": "full", "precision": "fp16", "batch_size": 96}
    own = {"half_weights": True, "loss.scale": 2048, "phases": []}
    changes |= {"data.image_size": 32} | {f"recipes.speedrun_record.{key}": own[key] for key in own}
    batch, forward, backward, update = built(project, changes)
    assert batch and min(forward, backward, update) > 5


@pytest.mark.long
def test_a_step_with_every_augmentation_of_resident_photos_and_dropout_builds(photo_project):
    recipe = {**STATEFUL, "phases": [], "image_size": 64, "augment": EVERY_AUGMENTATION, "balance": "loss"}
    batch, forward, backward = built(photo_project, {"recipes.tiny": recipe, "precision": "bf16"})
    assert batch > 10 and forward and backward


def build_one_step():
    from benchmarks.sm90 import compiled_for_sm90, machine_code

    params = load_params()
    training = build_run(job_for(params, params["variants"][0]), torch.device("cuda", 0))
    training.loader.keep_resident()
    (shape,) = training.step.feed(training.schedule.steps(0)[:1])
    with compiled_for_sm90(training.step, machine_code) as calls:
        training.step(shape)
    for cubin in (cubin for cubins in calls for cubin in cubins):
        assert cubin.startswith(b"\x7fELF") and cubin[18] == NVIDIA_MACHINE and b"sm_90" in cubin
    return [len(cubins) for cubins in calls]


if __name__ == "__main__":
    Path("kernels.json").write_text(json.dumps(build_one_step()))
