import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from halftone.config.recipe import Loss
from halftone.data.loader.geometry import fit_phases
from halftone.data.loader.step_schedule import StepSchedule, micro_batches
from halftone.data.packed import DatasetInfo
from halftone.task import SINGLE_LABEL, Batch
from halftone.train.optim import schedules
from halftone.train.optim.optimizer import learning_rate
from tests.support import REFERENCE, published

IMAGENET = 1_281_167
DATA = DatasetInfo(classes=[], images={}, native_size=352, stored_size=352, uniform=False, digests={})


def timeline_of(recipe, images):
    return StepSchedule(
        fit_phases(recipe, DATA, None), recipe.schedule_epochs, recipe.epochs, images, recipe.drop_last
    )


def rate_and_momentum(recipe, timeline, step):
    rates = schedules.scheduled_at(recipe, timeline, step)
    return learning_rate(recipe.optimizer, rates), rates.momentum


WARM_COSINE = {"name": "cosine", "per": "epoch", "warmup_epochs": 5, "floor": 0.01, "counted_from": "start"}
WARM_COSINE["epochs"] = None
MILESTONES = {"name": "milestones", "warmup_epochs": 5, "milestones": [30, 60, 90, 120]}


@pytest.mark.parametrize(
    ("reference", "variant", "images", "changes"),
    [
        ("resnext_constant", "resnext29", 50_000, {}),
        ("ray_one_cycle", "resnet50", 50_000, {}),
        ("ray_one_cycle_short", "resnet50", 320, {"epochs": 10}),
        ("vgg_warmup_quadratic", "vgg16_224", 50_000, {}),
        ("vgg_cosine_per_epoch", "vgg16_imagenet", IMAGENET, {}),
        ("vgg_cosine_per_epoch_with_warmup", "vgg16", 6400, {"epochs": 20, "schedule": WARM_COSINE}),
        ("vgg_warmup_milestones", "vgg16", 50_000, {"optimizer.lr": 0.01, "schedule": MILESTONES}),
        ("proxyless_cosine_per_step", "proxyless", IMAGENET, {}),
    ],
)
def test_schedules_are_the_originals(reference, variant, images, changes):
    recipe = published(variant, {f"recipes.{variant}.{key}": value for key, value in changes.items()})
    timeline, expected = timeline_of(recipe, images), REFERENCE["schedules"][reference]
    for index, *values in expected["points"]:
        epoch, number = divmod(index, timeline.total_steps // recipe.epochs)
        ours = rate_and_momentum(recipe, timeline, timeline.steps(epoch)[number])
        assert list(ours[: len(values)]) == pytest.approx(values, rel=expected["rel_tol"], abs=1e-15)


def test_fast_resnets_rate_follows_the_epoch_without_drift():
    recipe = published("fast_resnet")
    timeline = timeline_of(recipe, IMAGENET)
    assert [len(timeline.steps(epoch)) for epoch in (0, 13, 25, 28)] == [715, 1669, 3203, 3203]
    for epoch, rate in REFERENCE["schedules"]["fast_imagenet_by_epoch"]["points"]:
        first, *_, last = timeline.steps(epoch)
        for step in (first, last):
            assert rate_and_momentum(recipe, timeline, step)[0] == pytest.approx(rate, rel=1e-9)


def test_fast_resnets_rate_scales_with_the_global_batch():
    recipe = published("fast_resnet", {"batch_size": 224})
    timeline = timeline_of(recipe, 10_000)
    assert rate_and_momentum(recipe, timeline, timeline.steps(0)[0])[0] == pytest.approx(1 / 8)


def test_the_cosine_does_not_jump_when_its_warm_up_ends():
    recipe = published("vgg16", {"recipes.vgg16.schedule": {"name": "cosine", "warmup_epochs": 5}})
    timeline = timeline_of(recipe, 6400)
    rates = [
        rate_and_momentum(recipe, timeline, step)[0] for step in (timeline.steps(4)[-1], timeline.steps(5)[0])
    ]
    assert rates == pytest.approx([0.1, 0.1])


@given(
    variant=st.sampled_from(["fast_resnet", "resnet50", "proxyless"]),
    images=st.integers(6, 300),
    epochs=st.integers(1, 6),
    batch_size=st.integers(2, 200),
    workers=st.integers(1, 5),
    accumulation=st.integers(1, 3),
)
def test_every_image_counts_once_an_epoch_and_every_phase_runs(
    variant, images, epochs, batch_size, workers, accumulation
):
    recipe = published(variant, {"epochs": epochs, "batch_size": batch_size})
    timeline = timeline_of(recipe, images)
    steps = [step for epoch in range(epochs) for step in timeline.steps(epoch)]
    assert [step.index for step in steps] == list(range(timeline.total_steps))
    assert {step.phase for step in steps} == set(range(len(timeline.phases)))
    counted = []
    for step in steps:
        assert rate_and_momentum(recipe, timeline, step)[0] > 0
        for rank in range(workers):
            for share in micro_batches(step.size, rank, workers, accumulation):
                positions = range(step.start, step.stop)[share.positions]
                assert len(positions) >= 2 and step.start <= positions[0] and positions[-1] < step.stop
                counted += positions[share.counted]
    assert counted == list(range(images)) * epochs


@pytest.mark.parametrize(
    ("reference", "settings"),
    [
        ("plain", Loss()),
        ("smoothed_over_all_classes", Loss(smoothing=0.1)),
        ("smoothed_over_other_classes", Loss(smoothing=0.1, smoothing_over="others")),
    ],
)
def test_losses_are_the_originals(reference, settings):
    values = REFERENCE["losses"]
    batch = Batch(torch.empty(0), torch.tensor([values["target"]]), slice(None))
    loss = SINGLE_LABEL.loss(
        torch.tensor([values["logits"]]), batch, settings.smoothing, settings.smoothing_over
    )
    assert loss.item() == pytest.approx(values[reference], rel=1e-6)
