"""Builds a run's parts from its job: data, network, learner and schedule."""

import os

import torch
from torch import Tensor, nn

from halftone.core.errors import HalftoneError
from halftone.core.files import scratch_dir
from halftone.formats.packed import PackedSplit
from halftone.loading import draws
from halftone.loading.timeline import Step, Timeline
from halftone.loading.train_loader import Batch, TrainLoader
from halftone.networks.build import build_network, to_channels_last
from halftone.networks.whitening import Whitening
from halftone.recipes.geometry import fit_phases
from halftone.recipes.recipe import Recipe
from halftone.runtime.device import prepare_process, seed_device
from halftone.training import schedules
from halftone.training.job import Job
from halftone.training.learner import Learner
from halftone.training.optimizer import Rates
from halftone.training.start_weights import load_start_weights

# An estimate: compiling takes a minute or two, and saves a few milliseconds a step on a GPU.
STEPS_TO_REPAY_COMPILING = 20_000


class Setup:
    def __init__(self, job: Job, device: torch.device, rank: int = 0, workers: int = 1) -> None:
        prepare_process(device, job.runtime.deterministic)
        self.job, self.device, self.rank = job, device, rank
        self.recipe = recipe = _final_recipe(job.recipe)
        self.train, self.val = PackedSplit(job.data_dir, "train"), PackedSplit(job.data_dir, "val")
        recipe.stop.check_possible(job.variant, validates=len(self.val) > 0)
        self.classes = self.train.info.classes
        self.phases = fit_phases(recipe, self.train.info, job.plan.image_size)
        self.network_size = self.phases[-1].view.input_size
        self.timeline = Timeline(
            self.phases, recipe.schedule_epochs, recipe.epochs, len(self.train), recipe.drop_last
        )
        self.loader = TrainLoader(
            self.train, recipe, self.phases, job.plan.seed, device, job.runtime.resident_mb, rank, workers
        )
        self.compiled = job.runtime.compile is True or (
            job.runtime.compile == "auto"
            and device.type == "cuda"
            and not job.runtime.deterministic
            and self.timeline.total_steps >= STEPS_TO_REPAY_COMPILING * len(self.phases)
        )
        if self.compiled:
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(scratch_dir() / "compiled"))
        network = self._network()
        whitening = getattr(network, "whitening", None)
        # DDP insists on a gradient for every parameter that it started with; a rate of 0 has the same effect.
        self._freezable = whitening if isinstance(whitening, Whitening) and workers == 1 else None
        self.learner = Learner(network, recipe, job.plan.precision, device, workers, self.compiled)

    def take_step(self, step: Step, batches: list[Batch]) -> Tensor:
        rates = self.rates(step)
        if self._freezable is not None and self._freezable.bias is not None:
            self._freezable.bias.requires_grad_(rates.whitening_factor > 0)
        dropout = draws.generator(self.job.plan.seed, draws.Stream.DROPOUT, step.index, self.rank)
        seed_device(self.device, int(dropout.integers(2**63)))
        return self.learner.step(batches, step, rates)

    def rates(self, step: Step) -> Rates:
        recipe, total = self.recipe, self.timeline.total_steps
        return Rates(
            factor=schedules.rate_factor(recipe.schedule, step, total, recipe.schedule_epochs),
            whitening_factor=max(0.0, 1 - step.position / recipe.init.whitening_bias_epochs),
            momentum=schedules.momentum(recipe.schedule, step, total, recipe.optimizer.momentum),
            batch_size=self.phases[step.phase].batch_size,
        )

    def learning_rate(self, step: Step) -> float:
        rates, config = self.rates(step), self.recipe.optimizer
        return self.learner.optimizer.rate(config.lr, config.name, rates.factor, rates.batch_size)

    def _network(self) -> nn.Module:
        torch.manual_seed(self.job.plan.seed)
        network = build_network(self.recipe, len(self.classes), self.network_size, self.job.code_root)
        if self.recipe.network.name == "custom":
            self._check_logits(network)
        if self.job.start_weights:
            load_start_weights(network, self.job.start_weights, self.classes)
        to_channels_last(network, self.device)
        if self.recipe.init.whitening_images and not self.job.start_weights:
            whitening = network.whitening
            assert isinstance(whitening, Whitening)
            whitening.fit(self.loader.first_images(self.recipe.init.whitening_images))
        return network.train()

    @torch.no_grad()
    def _check_logits(self, network: nn.Module) -> None:
        shape = (2, 3, self.network_size, self.network_size)
        try:
            logits = network.eval()(torch.zeros(shape).contiguous(memory_format=torch.channels_last))
        except RuntimeError as error:
            raise HalftoneError(
                f"network.factory: the network fails on a batch of shape {shape}: {error}"
            ) from None
        if getattr(logits, "shape", None) != (2, len(self.classes)):
            raise HalftoneError(
                f"network.factory: the network must return {len(self.classes)} logits an image"
            )


def _final_recipe(recipe: Recipe) -> Recipe:
    if recipe.network.name != "pretrained":
        return recipe
    from halftone.networks.pretrained import with_own_preprocessing

    return with_own_preprocessing(recipe)
