"""One training step, for every recipe and precision. Nothing here reads from the device."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from halftone.loading.timeline import Step
from halftone.loading.train_loader import Batch
from halftone.recipes.recipe import Recipe
from halftone.runtime.precision import Arithmetic
from halftone.runtime.ranges import named
from halftone.training.loss import hits, summed_loss
from halftone.training.loss_scale import LossScale
from halftone.training.optimizer import Optimizer, Rates
from halftone.training.weights import RunningStatistics, WeightAverage


class Outcome(NamedTuple):
    """The columns of what a step returns. The first three add up over workers."""

    loss: float
    top1: float
    top5: float
    scale: float
    skipped: float


class Learner:
    def __init__(
        self,
        network: nn.Module,
        recipe: Recipe,
        precision: str,
        device: torch.device,
        workers: int = 1,
        compiled: bool = False,
    ) -> None:
        self.network, self.recipe, self.workers = network, recipe, workers
        self.arithmetic = Arithmetic(precision, device)
        if recipe.half_weights and self.arithmetic.half:
            for module in network.modules():
                if isinstance(module, nn.Conv2d | nn.Linear):
                    module.to(self.arithmetic.half)
        self.optimizer = Optimizer(network, recipe.optimizer)
        self.scale = LossScale(precision, recipe.loss.scale, device)
        self.statistics = RunningStatistics(network)
        self.average = WeightAverage(network, recipe.average_decay) if recipe.average_decay else None
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._replica = network
        if workers > 1:
            # torch renamed this argument.
            known = inspect.signature(DistributedDataParallel).parameters
            own_buffers: Any = {
                "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers": False
            }
            foreign = recipe.network.name in ("custom", "pretrained")
            self._replica = DistributedDataParallel(network, find_unused_parameters=foreign, **own_buffers)
        self._forward = self._loss_and_hits
        # A replayed CUDA graph overwrites its gradients, so it cannot accumulate them.
        self._graphed = compiled and device.type == "cuda" and workers == 1 and recipe.accumulation == 1
        if compiled:
            mode = "reduce-overhead" if self._graphed else None
            self._forward = torch.compile(self._loss_and_hits, mode=mode, dynamic=False)

    def step(self, batches: Sequence[Batch], step: Step, rates: Rates) -> Tensor:
        """Returns an Outcome's values, on the device."""
        with named("zero grad"):
            for parameter in self._parameters:
                parameter.grad = None
        if self._graphed:
            torch.compiler.cudagraph_mark_step_begin()
        # DDP averages over workers; the loss must be the mean over the global batch.
        weight = self.scale.value * (self.workers / (step.stop - step.start))
        sums = []
        for batch in batches:
            holds_back = isinstance(self._replica, DistributedDataParallel) and batch is not batches[-1]
            with self._replica.no_sync() if holds_back else nullcontext():  # type: ignore[operator]
                with named("forward"), self.arithmetic.forward():
                    loss, counts = self._forward(batch)
                with named("backward"):
                    (loss * weight).backward()
            sums.append(torch.cat([loss.detach()[None], counts]))
        with named("optimiser"):
            scale = self.scale.value.clone()
            skipped = self._update(step, rates)
        return torch.cat([sum(sums[1:], sums[0]), scale[None], skipped[None]])

    def _loss_and_hits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self._replica(batch.images)
        counts = hits(logits.detach()[batch.counted], batch.labels[batch.counted])
        return summed_loss(logits, batch, self.recipe.loss), counts

    @torch.no_grad()
    def _update(self, step: Step, rates: Rates) -> Tensor:
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        # One pass over the gradients both finds an overflow and gives the norm to clip by.
        norm = torch.stack(torch._foreach_norm(gradients, 2, dtype=torch.float32)).norm()
        skip = ~norm.isfinite()
        divisor = self.scale.value
        if self.recipe.clip_norm:
            divisor = torch.maximum(divisor, norm / self.recipe.clip_norm)
        self.optimizer.step(rates, divisor, skip)
        self.statistics.keep_unless(skip)
        self.scale.update(skip)
        if self.average:
            self.average.update(step.index)
        return skip.float()

    @property
    def result(self) -> nn.Module:
        """The network that is validated and saved."""
        return self.average.network if self.average else self.network

    def state(self) -> dict[str, dict[str, Tensor]]:
        """Every tensor that a step changes, live: a checkpoint is restored by copying into them."""
        return {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state(),
            "scale": self.scale.state(),
            "statistics": self.statistics.state(),
            "average": self.average.network.state_dict() if self.average else {},
        }
