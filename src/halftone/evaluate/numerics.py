"""How each layer of a trained network fares in fp16 and bf16, against fp32 on the same batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from halftone.config.recipe import Loss, TrainedRecipe
from halftone.core.device.precision import HALF_TYPES, PrecisionPolicy, without_tf32
from halftone.core.device.select import seed_device
from halftone.data.loader.geometry import fit_phases
from halftone.data.loader.step_schedule import StepSchedule
from halftone.data.loader.train_loader import TrainLoader
from halftone.data.packed import PackedSplit
from halftone.inference.model import Model
from halftone.models.training_record import TrainingRecord
from halftone.task import Batch, Task
from halftone.train.diagnostics import FormatNumerics, HalfFormat, LayerNumerics, NumericsRecord
from halftone.train.optim.step_state import INITIAL

# A layer underflows when the values rounded to zero carry this share of its gradient's energy. A count of
# values would blame every well-trained network, whose easy images leave gradients too small to matter.
LOST_ENERGY = 0.1
# Gradient values kept for each layer and batch.
SAMPLE = 20_000
WIDEST_HEADROOM = 300.0
BATCHES, IMAGES_A_BATCH = 2, 16


def examine(model: Model, train: PackedSplit, training: TrainingRecord) -> NumericsRecord:
    """Probe a model on training batches. This changes its BatchNorm statistics, so score it first."""
    recipe = model.recipe.model_copy(update={"accumulation": 1})
    assert isinstance(recipe, TrainedRecipe)
    phase = fit_phases(recipe, train.info, model.card.network_size)[-1]
    small = [replace(phase, from_epoch=0, batch_size=min(phase.batch_size, IMAGES_A_BATCH))]
    schedule = StepSchedule(small, 1, 1, len(train), drop_last=False)
    loader = TrainLoader(train, recipe, schedule, model.card.seed, model.device, resident_mb=0)
    batches = [batch for (batch,) in loader.batches(schedule.steps(0)[:BATCHES])]
    probe = NumericsProbe(model.network, batches, recipe.loss, min(phase.batch_size, len(train)))

    scale = probe.fitting_scale() if recipe.loss.scale == "dynamic" else float(recipe.loss.scale)
    if model.card.precision == "fp16":
        scale = min(scale, training.history[-1].loss_scale)
    formats: dict[HalfFormat, FormatNumerics] = {
        "fp16": probe.measure("fp16", scale),
        "bf16": probe.measure("bf16", 1.0),
    }
    return NumericsRecord(
        images=sum(len(batch.labels) for batch in batches), formats=formats, advice=advice(formats)
    )


@dataclass
class _Layer:
    largest_output: float = 0.0
    largest_gradient: float = 0.0
    gradient_samples: list[Tensor] = field(default_factory=list)


class NumericsProbe:
    """Give training's `batch_size`, even if `batches` are smaller: each image's gradient is divided by it."""

    def __init__(self, network: nn.Module, batches: Sequence[Batch], loss: Loss, batch_size: int) -> None:
        self._network, self._batches, self._loss = network.train(), batches, loss
        self._batch_size, self._device = batch_size, batches[0].images.device
        self._modules = {
            name: module
            for name, module in network.named_modules()
            if isinstance(module, nn.Conv2d | nn.Linear)
        }
        self._layers: dict[str, _Layer] = {}
        hooks = [
            module.register_forward_hook(partial(self._watch, name)) for name, module in self._modules.items()
        ]
        with without_tf32():
            self._reference = self._weight_gradients("fp32", 1.0)
        for hook in hooks:
            hook.remove()

    def fitting_scale(self) -> float:
        """What a dynamic scale settles on: its start, halved until the largest gradient fits."""
        largest = max((self._largest_gradient(name) for name in self._layers), default=0.0)
        room = _headroom(largest, torch.float16) - 1
        return min(INITIAL, 2.0 ** max(0, math.floor(room)))

    def measure(self, precision: HalfFormat, scale: float) -> FormatNumerics:
        half = HALF_TYPES[precision]
        gradients = self._weight_gradients(precision, scale)
        layers = []
        for name, seen in self._layers.items():
            values = torch.cat([torch.zeros(0), *seen.gradient_samples])
            values = values[values != 0]
            lost, lost_unscaled = (values * scale).to(half) == 0, values.to(half) == 0
            energy = values.double() ** 2
            headroom = _headroom(max(seen.largest_output, scale * self._largest_gradient(name)), half)
            underflows = bool(energy[lost].sum() > LOST_ENERGY * energy.sum())
            layers.append(
                LayerNumerics(
                    layer=name,
                    underflow_unscaled=round(lost_unscaled.sum().item() / max(1, len(values)), 4),
                    underflow_scaled=round(lost.sum().item() / max(1, len(values)), 4),
                    headroom_bits=round(headroom, 1),
                    agreement=_cosine(gradients.get(name), self._reference.get(name)),
                    problem="overflow" if headroom < 0 else "underflow" if underflows else None,
                )
            )
        return FormatNumerics(loss_scale=scale, layers=layers)

    def _largest_gradient(self, name: str) -> float:
        weights = self._reference.get(name)
        return max(self._layers[name].largest_gradient, 0.0 if weights is None else _largest(weights))

    def _watch(self, name: str, module: nn.Module, inputs: Any, output: Tensor) -> None:
        layer = self._layers.setdefault(name, _Layer())
        layer.largest_output = max(layer.largest_output, _largest(output))

        def keep(gradient: Tensor) -> None:
            layer.largest_gradient = max(layer.largest_gradient, _largest(gradient))
            picks = torch.randint(
                gradient.numel(), (min(SAMPLE, gradient.numel()),), generator=torch.Generator()
            )
            layer.gradient_samples.append(gradient.flatten()[picks.to(gradient.device)].cpu())

        if output.requires_grad:
            output.register_hook(keep)

    def _weight_gradients(self, precision: str, scale: float) -> dict[str, Tensor]:
        self._network.zero_grad()
        policy, task = PrecisionPolicy(precision, self._device), Task.of_labels(self._batches[0].labels)
        for number, batch in enumerate(self._batches):
            seed_device(self._device, number)
            with policy.forward():
                logits = self._network(batch.images)
                loss = task.loss(logits, batch, self._loss.smoothing, self._loss.smoothing_over)
            (loss * (scale / self._batch_size)).backward()
        return {
            name: module.weight.grad
            for name, module in self._modules.items()
            if module.weight.grad is not None
        }


def _largest(values: Tensor) -> float:
    return values.detach().abs().amax().nan_to_num(math.inf).item()


def _headroom(largest: float, half: torch.dtype) -> float:
    bits = math.log2(torch.finfo(half).max) - math.log2(largest) if largest else WIDEST_HEADROOM
    return max(-WIDEST_HEADROOM, min(WIDEST_HEADROOM, bits))


def _cosine(first: Tensor | None, second: Tensor | None) -> float | None:
    if first is None or second is None:
        return None
    first, second = first.cpu().double(), second.cpu().double()
    lengths = (first.norm() * second.norm()).item()
    if not lengths:
        return float(not first.any() and not second.any())
    return round((first * second).sum().item() / lengths, 4) if math.isfinite(lengths) else None


def advice(formats: dict[HalfFormat, FormatNumerics]) -> str:
    def first_problem(precision: HalfFormat) -> str | None:
        troubled = [layer for layer in formats[precision].layers if layer.problem]
        # Overflow spreads forwards from its source, underflow backwards.
        overflowing = [layer for layer in troubled if layer.problem == "overflow"]
        worst = overflowing[0] if overflowing else troubled[-1] if troubled else None
        return f"layer {worst.layer} {worst.problem}s in {precision}" if worst else None

    fp16, bf16, scale = first_problem("fp16"), first_problem("bf16"), formats["fp16"].loss_scale
    if bf16:
        return f"Use fp32 and check the network, because {bf16}."
    if fp16:
        return f"Use bf16, because {fp16} at loss scale {scale:g}."
    return "bf16 and fp16 are both safe for this network."
