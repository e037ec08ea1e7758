"""Builds a run's parts from its job: data, network and step."""

from dataclasses import dataclass

import torch
from safetensors.torch import load_file
from torch import nn

from halftone.config.recipe import TrainedRecipe
from halftone.core.device.precision import precision_on
from halftone.core.device.select import prepare_process
from halftone.core.errors import HalftoneError
from halftone.core.files import keep_compiled_code
from halftone.data.leaks import counted_split
from halftone.data.loader.geometry import FittedPhase, fit_phases
from halftone.data.loader.prefetch import Prefetcher
from halftone.data.loader.step_schedule import StepSchedule
from halftone.data.loader.train_loader import TrainLoader
from halftone.data.packed import PackedSplit
from halftone.metrics import check_recipe
from halftone.models.build import build_network, to_device
from halftone.models.fitted import FittedNetwork
from halftone.models.start_weights import load_start_weights
from halftone.models.whitening import Whitening
from halftone.task import TASKS
from halftone.train.distil import Distillation, Lesson
from halftone.train.distributed import Distributed
from halftone.train.job import Job
from halftone.train.runner import StepRunner, resident_mb_at_first
from halftone.train.state import Setup
from halftone.train.step import TrainStep


@dataclass(frozen=True)
class Run:
    job: Job
    recipe: TrainedRecipe
    device: torch.device
    distributed: Distributed
    train: PackedSplit
    val: PackedSplit
    phases: list[FittedPhase]
    schedule: StepSchedule
    loader: TrainLoader
    step: TrainStep
    runner: StepRunner

    @property
    def metric(self) -> str:
        return self.recipe.monitor(self.train.info.task)

    @property
    def setup(self) -> Setup:
        return Setup(
            precision=self.job.precision, accumulation=self.loader.accumulation, workers=self.distributed.size
        )

    @property
    def most_epochs(self) -> int:
        return self.recipe.epochs + (self.recipe.stop.extra_epochs if self.recipe.stop.target else 0)


def build_run(
    job: Job, device: torch.device, distributed: Distributed | None = None, began: Setup | None = None
) -> Run:
    """A run that is resumed keeps the setup that it `began` with, whatever this device would choose."""
    distributed = distributed or Distributed()
    keep_compiled_code()
    prepare_process(device, job.runtime.deterministic)
    # If one worker's GPU has no bf16, all use fp16.
    possible = distributed.all_gather(precision_on(device, job.plan.precision))
    precision = began.precision if began else "fp16" if "fp16" in possible else possible[0]
    job = job.model_copy(update={"settled_precision": precision})
    recipe = job.recipe
    assert isinstance(recipe, TrainedRecipe)
    lesson = Lesson.load(file) if (file := job.inputs.first("teacher")) else None
    train = lesson.images(job.data_dir) if lesson else PackedSplit(job.data_dir, "train")
    val = counted_split(job.data_dir, "val")
    recipe.check_possible(job.variant, len(val) > 0)
    check_recipe(job.variant, recipe, TASKS[train.info.task])
    phases = fit_phases(recipe, train.info, job.plan.image_size)
    schedule = StepSchedule(phases, recipe.schedule_epochs, recipe.epochs, len(train), recipe.drop_last)
    place = distributed.rank, distributed.size
    resident_mb = resident_mb_at_first(job.runtime, device)
    prefetcher = Prefetcher(job.runtime.loader_processes)
    loader = TrainLoader(train, recipe, schedule, job.plan.seed, device, resident_mb, *place, prefetcher)
    if began and began.workers == distributed.size:
        loader.set_accumulation(began.accumulation)
    network = start_network(job, recipe, loader)
    distillation = Distillation(loader.task, lesson, recipe, device) if lesson else None
    step = TrainStep(network, recipe, precision, loader, distributed, distillation)
    runner = StepRunner(step, job.runtime)
    return Run(job, recipe, device, distributed, train, val, phases, schedule, loader, step, runner)


def initial_network(job: Job, classes: list[str], size: int) -> nn.Module:
    torch.manual_seed(job.plan.seed)
    network = build_network(job.recipe, len(classes), size, job.code_root, job.inputs["backbone"])
    if job.recipe.network.name == "custom":
        _check_logits(network, size, len(classes))
    if start := job.inputs.first("start"):
        load_start_weights(network, start, classes)
    if head := job.inputs.first("head"):
        network.load_state_dict(load_file(head), strict=False)
    return network


def start_network(job: Job, recipe: TrainedRecipe, loader: TrainLoader) -> nn.Module:
    network = initial_network(job, loader.split.info.classes, loader.phases[-1].view.input_size)
    if recipe.teacher and recipe.distil.batch_statistics:
        assert isinstance(network, FittedNetwork)
        network.use_batch_statistics(min(phase.view.input_size for phase in loader.phases))
    to_device(network, loader.device)
    if recipe.init.whitening_images and not job.inputs["start"]:
        whitening = network.whitening
        assert isinstance(whitening, Whitening)
        whitening.fit(loader.first_images(recipe.init.whitening_images))
    return network.train()


@torch.no_grad()
def _check_logits(network: nn.Module, size: int, classes: int) -> None:
    shape = (2, 3, size, size)
    try:
        logits = network.eval()(torch.zeros(shape).contiguous(memory_format=torch.channels_last))
    except RuntimeError as error:
        raise HalftoneError(
            f"network.factory: the network fails on a batch of shape {shape}: {error}"
        ) from None
    if getattr(logits, "shape", None) != (2, classes):
        raise HalftoneError(f"network.factory: the network must return {classes} logits an image")
