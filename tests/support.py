"""Small real projects for tests: the default parameters, changed by dotted key, on a few sample images."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks import workspace
from benchmarks.workspace import params_with
from halftone.config.resolve import resolve_run
from halftone.config.shipped import RECIPE_FILES
from halftone.core.params import yaml_text
from halftone.core.runs import RunName
from halftone.project.plan.plans import LivePlan
from halftone.project.plan.stages import call_stage

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = json.loads((ROOT / "tests/reference_values.json").read_text())
# Stages call `python`, which must be this one.
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

# The shipped recipes that take training steps.
TRAINED = [name for name in RECIPE_FILES if name != "probe"]

TINY = {
    "network": {"name": "speedrun", "channels": [16, 16]},
    "epochs": 3,
    "batch_size": 16,
    "image_size": 28,
    "optimizer": {"name": "sgd", "lr": 0.5, "weight_decay": 1e-4},
    "schedule": {"name": "one_cycle"},
}
# Dropout, BatchNorm, two image sizes, mixing and an average: all the state that a resume must carry.
STATEFUL = {
    **TINY,
    "network": {"name": "custom", "factory": "custom.nets:with_state"},
    "optimizer": {"name": "adam", "lr": 0.01},
    "phases": [
        {"from_epoch": 0, "image_size": 16, "batch_size": 16},
        {"from_epoch": 2, "image_size": 28, "batch_size": 10, "rectangular": True},
    ],
    "augment": {"crop": "resized", "min_area": 0.5, "brightness": 0.2, "mixup": 0.2, "cutmix": 1},
    "average_decay": 0.9,
}
STATELESS = {**TINY, "network": {"name": "custom", "factory": "custom.nets:without_state"}}
STATELESS["optimizer"] = {"name": "sgd", "lr": 0.05}


def committed(changes=None):
    return params_with(changes or {})


def small(changes=None):
    """Split sizes are odd on purpose."""
    base = {
        "dataset": str(ROOT / "data/sources/sample.yaml"),
        "variants": ["tiny"],
        "limit": 101,
        "precision": "fp32",
        "runtime.device": "cpu",
        "recipes.tiny": TINY,
    }
    return params_with(changes or {}, committed(base))


def published(variant, changes=None):
    return resolve_run(committed({"preset": "full", **(changes or {})}), RunName(variant)).recipe


def write_params(folder, params):
    (folder / "params.yaml").write_text(yaml_text(json.loads(json.dumps(params))))


def run(folder, *command, check=True, env=None):
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env={**os.environ, **ENVIRONMENT, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1200,
    )
    assert not check or done.returncode == 0, done.stdout
    return done


def start(folder, *command, env=None):
    """In a process group of its own, as from a terminal. Output goes to `process.log`."""
    log = folder.parent / f"output-{time.monotonic_ns()}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env={**os.environ, **ENVIRONMENT, **(env or {})},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    process.log = log
    return process


def wait_for(condition, process, pause=0.002):
    deadline = time.monotonic() + 600
    while not (result := condition()):
        assert process.poll() is None and time.monotonic() < deadline, process.log.read_text()
        time.sleep(pause)
    return result


@contextmanager
def server(folder, *command, env=None, stop=signal.SIGKILL):
    """Yields the process, once it has printed its `address`. By default it is killed at the end."""
    process = start(folder, *command, env=env)
    try:
        found = wait_for(lambda: re.search(r" at (http://\S+)\s", process.log.read_text()), process, 0.05)
        process.address = found[1]
        yield process
    finally:
        process.send_signal(stop)
        process.wait(60)


def have_ended(processes):
    """An orphan stays a zombie where nothing reaps it."""

    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 30
    while any(map(runs, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not any(map(runs, processes))


def stage(name, *arguments):
    return [sys.executable, ROOT / "stages" / f"{name}.py", *arguments]


def prepare(folder, params):
    folder.mkdir(parents=True, exist_ok=True)
    write_params(folder, params)
    with chdir(folder):
        run_stages(params, "download", "preprocess")
    return folder / "data/prepared"


def checkpoint_steps(folder):
    names = [name for _, _, files in os.walk(folder / ".work/runs") for name in files]
    return sorted(int(name[5:14]) for name in names if name.startswith("step-"))


def job_for(params, name="tiny"):
    return workspace.job_for(params, name)


def train(params, name="tiny", stop_after=None):
    """The train stage's work, in this process. `stop_after` that many steps acts as a signal does."""
    from halftone.core.device.select import pick_device
    from halftone.train import worker
    from halftone.train.interrupts import Interrupts
    from halftone.train.launch import locked

    class Countdown(Interrupts):
        asked = 0

        @property
        def pending(self):
            self.asked += 1
            return 15 if self.asked == stop_after else 0

    job = job_for(params, name)
    with locked(job):
        worker.train(job, pick_device(job.runtime.device), interrupts=Countdown(None))
    return job.model_dir


def weights_bytes(folder):
    return (folder / "model.safetensors").read_bytes()


def training_record(folder):
    from halftone.models.training_record import TrainingRecord

    return TrainingRecord.load(folder / "training.json")


def write_photos(folder):
    """Three classes that differ in colour, in many shapes and both formats, with a test split."""
    random = np.random.default_rng(0)
    for split, count in (("train", 14), ("test", 5)):
        for channel, name in enumerate(("=red", "green [b]", "blue $x$")):
            (folder / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = random.integers(0, 170, (12, 12, 3), dtype=np.uint8)
                pixels[..., channel] += np.uint8(random.integers(20, 80))
                size = tuple(random.integers(72, 190, 2).tolist())
                image = Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)
                image.save(folder / split / name / f"{number}.{'png' if number % 3 else 'jpg'}")
    return folder


def leaves(block, prefix=""):
    """Each value with its dotted key."""
    for key, value in block.items():
        yield from (
            leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]
        )


def run_stages(params, *stages):
    """In this process and the working folder. A stage is named as in `train@probe`."""
    for name in stages:
        name, *runs = name.split("@")
        call_stage(name, LivePlan(params), *map(RunName.parse, runs))


def with_backbone(backbone, dataset, changes=None):
    """The shipped probe and finetune, on a small backbone and at a small size."""
    base = {"dataset": str(dataset), "variants": ["probe"], "limit": None, "data.image_size": 28}
    base |= {f"recipes.{name}.network.model": str(backbone) for name in ("probe", "finetune")}
    return small(base | (changes or {}))
