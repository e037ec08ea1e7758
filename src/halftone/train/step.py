"""One training step, for every recipe and precision.

A step exchanges no numbers with Python, so that it can be captured as a CUDA graph. It reads its batch and
its learning rates from tables on the device, writes its statistics to another, and counts its own `slot`,
the row in those tables. With several workers it is two parts, around the exchange of gradients.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from halftone.config.recipe import TrainedRecipe
from halftone.core.device.compiler import compiled
from halftone.core.device.precision import PrecisionPolicy
from halftone.core.device.ranges import profile_range
from halftone.core.device.select import seed_device, upload
from halftone.data.loader import sampling
from halftone.data.loader.step_schedule import Step
from halftone.data.loader.train_loader import TrainLoader
from halftone.models.whitening import Whitening
from halftone.task import Batch
from halftone.train.distributed import Distributed, GradientExchange
from halftone.train.optim.optimizer import Optimizer
from halftone.train.optim.schedules import scheduled_at
from halftone.train.optim.step_state import LossScale, ModelEma, RunningStatistics

# What a step adds up over its images. Other metrics need a whole split, so only validation has them.
SUMMED_METRICS = ("loss", "top1", "top5")


class StepShape(NamedTuple):
    """All that decides which kernels a step launches."""

    phase: int
    size: int
    trains_whitening: bool


@dataclass(frozen=True)
class StepStats:
    # Over the global batch.
    sums: dict[str, float]
    loss_scale: float
    skipped: bool


class TrainStep:
    def __init__(
        self,
        network: nn.Module,
        recipe: TrainedRecipe,
        precision: str,
        loader: TrainLoader,
        distributed: Distributed,
        loss: Callable[[Any, Batch], tuple[Tensor, Tensor]] | None = None,
    ) -> None:
        """`loss` gives a network's summed loss and its logits for a batch. The default is the task's."""
        self.loss = loss or self._task_loss
        self.network, self.recipe, self.loader, self.distributed = network, recipe, loader, distributed
        self.device = device = loader.device
        self.policy = PrecisionPolicy(precision, device)
        self.policy.set_tf32()
        if recipe.half_weights and self.policy.half:
            for module in network.modules():
                if isinstance(module, nn.Conv2d | nn.Linear) and not isinstance(module, Whitening):
                    module.to(self.policy.half)
        distributed.broadcast([*network.parameters(), *network.buffers()])
        cycles = recipe.schedule.name == "one_cycle"
        self.optimizer = Optimizer(network, recipe.optimizer, cycles, self.policy.rough_dtype)
        self.scale = LossScale(precision, recipe.loss.scale, device)
        self.statistics = RunningStatistics(network)
        self.average = ModelEma(network) if recipe.average_decay else None
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._exchange = None
        if distributed.size > 1:
            self._exchange = GradientExchange(self._parameters, len(SUMMED_METRICS), distributed)
        self._freezes_whitening = recipe.init.whitening_images > 0

        slots = loader.schedule.most_steps()
        self._slot = torch.zeros(1, dtype=torch.long, device=device)
        # Columns: momentum, the weight average's share, and each parameter group's learning rate.
        self._scheduled = torch.zeros(slots, 2 + len(self.optimizer.groups), device=device)
        # Columns: the summed metrics, the loss scale, and whether the update was skipped.
        self._stats = torch.zeros(slots, len(SUMMED_METRICS) + 2, device=device)
        self._eager: tuple[Callable[..., Any], ...] = loader.batch, self._forward, self._update
        self._compiled: tuple[Callable[..., Any], ...] | None = None

    # The device's part.

    def __call__(self, shape: StepShape) -> None:
        self.run(self.parts(shape))

    def run(self, parts: Sequence[Callable[[], None]]) -> None:
        """Takes a step from its `parts`, or from their graphs."""
        parts[0]()
        if self._exchange:
            with profile_range("exchange"):
                self._exchange.all_reduce()
            parts[1]()

    def alone(self, shape: StepShape) -> None:
        """A step on this worker's own gradients, for rehearsals."""
        for part in self.parts(shape):
            part()

    def parts(self, shape: StepShape) -> list[Callable[[], None]]:
        if (exchange := self._exchange) is None:
            return [lambda: self._apply(shape, self._backward(shape))]

        def before_exchange() -> None:
            exchange.pack(self._backward(shape))
            self.zero_grad()

        return [before_exchange, lambda: self._apply(shape, exchange.unpack())]

    def _backward(self, shape: StepShape) -> Tensor:
        """Leaves this worker's part of the global batch's mean gradient, and returns its sums."""
        make_batch, forward, _ = self._functions(shape)
        if self._freezes_whitening:
            self.network.get_parameter("whitening.bias").requires_grad_(shape.trains_whitening)
        weight, sums = self.scale.value * (1 / shape.size), []
        for micro_batch in self.loader.micro_batches(shape.size):
            with profile_range("data load"):
                batch = make_batch(self._slot, shape.phase, shape.size, micro_batch)
            with profile_range("forward"), self.policy.forward():
                loss, batch_sums = forward(batch)
            with profile_range("backward"):
                loss.backward(weight)
            sums.append(batch_sums)
        return sum(sums[1:], sums[0])

    def _apply(self, shape: StepShape, sums: Tensor) -> None:
        *_, update = self._functions(shape)
        with profile_range("optimiser"), torch.no_grad():
            update(sums)
        with profile_range("zero grad"):
            self.zero_grad()

    def _functions(self, shape: StepShape) -> tuple[Callable[..., Any], ...]:
        # An epoch's one short batch would not repay a compilation of its own.
        usual = shape.size == min(self.loader.phases[shape.phase].batch_size, len(self.loader.split))
        return self._compiled if self._compiled and usual else self._eager

    def _task_loss(self, network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        logits, settings = network(batch.images), self.recipe.loss
        return self.loader.task.loss(logits, batch, settings.smoothing, settings.smoothing_over), logits

    def _forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        loss, logits = self.loss(self.network, batch)
        logits, labels = logits.detach()[batch.counted], batch.labels[batch.counted]
        hits = [self.loader.task.tensor_hits(logits, labels, k).sum().float() for k in (1, 5)]
        return loss, torch.stack([loss.detach(), *hits])

    def _update(self, sums: Tensor) -> None:
        scheduled = self._scheduled.index_select(0, self._slot)[0]
        momentum, average_weight, learning_rates = scheduled[0], scheduled[1], scheduled[2:]
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        # One pass over the gradients both finds an overflow and gives the norm to clip by.
        norm = torch.stack(torch._foreach_norm(gradients, 2, dtype=torch.float32)).norm()
        skip = ~norm.isfinite()
        divisor = self.scale.value if self.policy.half == torch.float16 else None
        if self.recipe.clip_norm:
            divisor = torch.maximum(self.scale.value, norm / self.recipe.clip_norm)
        self.optimizer.step(learning_rates, momentum, divisor, skip)
        self.statistics.keep_unless(skip)
        if self.average:
            self.average.update(average_weight)

        stats = torch.cat([sums, self.scale.value[None], skip.float()[None]])
        is_own_row = torch.arange(len(self._stats), device=self.device)[:, None] == self._slot
        self._stats.copy_(torch.where(is_own_row, stats, self._stats))
        self.scale.update(skip)
        self._slot += 1

    # The host's part.

    def feed(self, steps: Sequence[Step]) -> Iterator[StepShape]:
        """For each of one epoch's `steps`, yields its shape once all that it reads is queued."""
        scheduled = [scheduled_at(self.recipe, self.loader.schedule, step) for step in steps]
        table = [[now.momentum, now.average_weight, *self.optimizer.learning_rates(now)] for now in scheduled]
        upload(torch.tensor(table), self.device, into=self._scheduled[: len(steps)])
        self._slot.zero_()
        for step in self.loader.feed(steps):
            dropout = sampling.generator(
                self.loader.seed, sampling.Stream.DROPOUT, step.index, self.distributed.rank
            )
            seed_device(self.device, int(dropout.integers(2**63)))
            yield self.shape_of(step)

    def shape_of(self, step: Step) -> StepShape:
        trains = self._freezes_whitening and step.position < self.recipe.init.whitening_bias_epochs
        return StepShape(step.phase, step.size, trains)

    def read_stats(self, first: int, last: int) -> list[StepStats]:
        """Of the steps that were fed as numbers `first` to `last`, exclusive. Waits for the device."""
        return [
            StepStats(dict(zip(SUMMED_METRICS, sums, strict=True)), scale, bool(skipped))
            for *sums, scale, skipped in self._stats[first:last].cpu().tolist()
        ]

    def set_compiled(self, wanted: bool) -> None:
        make_batch, forward, update = self._eager
        # torch's fused kernels already update all of SGD's or Adam's tensors at once.
        fuses_update = self.recipe.optimizer.name == "muon"
        self._compiled = None
        if wanted:
            self._compiled = (
                compiled(make_batch, self.device),
                compiled(forward, self.device),
                compiled(update, self.device) if fuses_update else update,
            )

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @property
    def result(self) -> nn.Module:
        """The network that is validated and saved."""
        return self.average.network if self.average else self.network

    def state(self) -> dict[str, dict[str, Tensor]]:
        """Every tensor that a step changes, live: a checkpoint is restored by copying into them."""
        return {
            "network": self.network.state_dict() | dict(self.network.named_buffers()),
            "optimizer": self.optimizer.state(),
            "scale": self.scale.state(),
            "statistics": self.statistics.state(),
            "average": self.average.network.state_dict() if self.average else {},
        }
