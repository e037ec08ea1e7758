"""Small projects with a teacher, a student and unlabelled photos."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from halftone.core.runs import RunName
from halftone.project.plan.plans import LivePlan
from halftone.train.distil import Lesson, with_lesson
from halftone.train.interrupts import Interrupted, Interrupts
from halftone.train.job import Job
from halftone.train.teachers import with_teacher
from tests.support import run_stages, training_record, weights_bytes, with_backbone

COLOURS = ("red", "green", "blue")
BEFORE_TRAINING = ("download", "preprocess", "features", "teach")
# timm's smallest ResNet, which has BatchNorm. Its weights are random, so nothing is downloaded.
STUDENT = {
    "network": {"model": "test_resnet", "download": False},
    "epochs": 2,
    "batch_size": 11,
    "optimizer": {"lr": 0.001, "batch_norm_lr_scale": 1},
}


def write_partly_labelled(folder, several_labels=False):
    """48 labelled photos and 40 without a label. The labels name the colours that a photo has more of."""
    random, rows = np.random.default_rng(0), ["file,label"]
    folder.mkdir(parents=True)
    for number in range(88):
        channels = [number % 3, *([(number + 1) % 3] if several_labels and number % 2 else [])]
        pixels = random.integers(0, 190, (12, 12, 3), dtype=np.uint8)
        pixels[..., channels] += np.uint8(random.integers(10, 60))
        size = tuple(random.integers(72, 100, 2).tolist())
        Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC).save(folder / f"{number}.png")
        label = ";".join(COLOURS[channel] for channel in channels) if number < 48 else "unlabelled"
        rows.append(f"{number}.png,{label}")
    (folder / "labels.csv").write_text("\n".join(rows) + "\n")
    return folder


def student_params(backbone, dataset, changes=None):
    base = {"variants": ["student"], "recipes.student": STUDENT, "data.val_fraction": 0.2}
    return with_backbone(backbone, dataset, base | (changes or {}))


def lesson_of(params, name="student"):
    """The lesson, and the file of the head that the student starts from."""
    job = with_lesson(with_teacher(Job.from_plan(LivePlan(params), RunName(name))))
    return Lesson.load(job.inputs.first("teacher")), job.inputs.first("head")


def trained(params, name="student"):
    """The weights, and every epoch's scores."""
    run_stages(params, f"train@{name}")
    folder = Path("models", name)
    return weights_bytes(folder), [
        row.model_dump(exclude={"seconds"}) for row in training_record(folder).history
    ]


def interrupt(params, steps):
    """Stops the student's training after so many steps, as a signal does."""
    asked = iter(range(1, 10_000))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Interrupts, "pending", property(lambda _: 15 if next(asked) == steps else 0))
        trained(params)
