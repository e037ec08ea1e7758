"""Parameter groups and their updates.

The learning rate, momentum and the flag to skip are tensors, so that a CUDA graph can change them.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from halftone.config.optimization import MuonConfig, OptimizerConfig
from halftone.models.build import head_layers, layer_depths
from halftone.models.whitening import Whitening
from halftone.train.optim.muon import muon_update
from halftone.train.optim.schedules import Scheduled

NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
ADAM_BETA2, ADAM_EPS = 0.999, 1e-8
# Elsewhere, as on Apple's GPUs, fused kernels are missing or ignore the flag that skips an update.
FUSED_DEVICES = ("cpu", "cuda")


@dataclass(frozen=True)
class ParamGroup:
    method: str
    lr: float
    decay: float
    whitening: bool


@dataclass
class _Slot:
    name: str
    parameter: Tensor
    # The optimiser's state. Made up front, since fused SGD leaves it uninitialised if it skips step one.
    buffers: list[Tensor] = field(default_factory=list)


def group_of(config: OptimizerConfig, module: nn.Module, name: str, is_head: bool) -> ParamGroup:
    """How a module's parameter is updated. It goes by the module's type, never by a part of its path."""
    whitening = isinstance(module, Whitening)
    if isinstance(config, MuonConfig):
        if isinstance(module, nn.Conv2d) and name == "weight" and not is_head:
            return ParamGroup("muon", config.lr, 0.0, whitening)
        lr = config.head_lr if is_head else config.other_lr
        return ParamGroup("sgd", lr, config.sgd_decay_per_step / lr, whitening)
    exempt = ("norm" in config.no_decay and isinstance(module, NORMS)) or (
        "bias" in config.no_decay and name == "bias"
    )
    lr = config.lr * (config.head_lr_scale if is_head else 1)
    return ParamGroup(config.name, lr, 0.0 if exempt else config.weight_decay, whitening)


def learning_rate(config: OptimizerConfig, scheduled: Scheduled, group: ParamGroup | None = None) -> float:
    """With no `group`, the learning rate that logs show."""
    group = group or ParamGroup(config.name, config.lr, 0.0, False)
    lr = group.lr * config.lr_scale * (scheduled.whitening_factor if group.whitening else scheduled.factor)
    # Muon's update has a fixed size whatever the batch.
    if config.lr_batch_size and group.method != "muon":
        lr *= scheduled.batch_size / config.lr_batch_size
    return lr


class Optimizer:
    def __init__(
        self,
        network: nn.Module,
        config: OptimizerConfig,
        momentum_varies: bool = False,
        muon_dtype: torch.dtype = torch.float32,
    ) -> None:
        if any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in network.modules()):
            config = config.model_copy(update={"lr_scale": config.lr_scale * config.batch_norm_lr_scale})
        self.config, self._muon_dtype = config, muon_dtype
        # For SGD and Adam. Beside Muon, SGD has a momentum of its own that no schedule moves.
        self._usual_momentum: float = getattr(config, "sgd_momentum", config.momentum)
        self._varies = momentum_varies and config.momentum > 0 and config.name != "muon"
        self._nesterov: bool = getattr(config, "nesterov", True)
        self.groups: dict[ParamGroup, list[_Slot]] = {}
        head, layer_decay = head_layers(network), getattr(config, "layer_decay", 1.0)
        depths = layer_depths(network) if layer_decay < 1 else {}
        for path, parameter in network.named_parameters():
            if parameter.requires_grad:
                owner, _, name = path.rpartition(".")
                module = network.get_submodule(owner)
                group = group_of(config, module, name, module in head)
                group = replace(group, lr=group.lr * layer_decay ** (depths.get(path, 1) - 1))
                buffers = [torch.zeros_like(parameter)]
                if group.method in ("adam", "adamw"):
                    buffers += [torch.zeros_like(parameter), torch.zeros((), device=parameter.device)]
                self.groups.setdefault(group, []).append(_Slot(path, parameter, buffers))

    def learning_rates(self, scheduled: Scheduled) -> list[float]:
        """One for each group."""
        return [learning_rate(self.config, scheduled, group) for group in self.groups]

    @torch.no_grad()
    def step(self, lrs: Tensor, momentum: Tensor, divisor: Tensor | None, skip: Tensor) -> None:
        """Update by the gradients over `divisor`, unless `skip`."""
        for lr, (group, members) in zip(lrs, self.groups.items(), strict=True):
            slots = [slot for slot in members if slot.parameter.grad is not None]
            if not slots:
                continue
            weights = [slot.parameter for slot in slots]
            gradients: list[Any] = [weight.grad for weight in weights]
            buffers = [list(column) for column in zip(*(slot.buffers for slot in slots), strict=True)]
            if group.method != "muon" and self._can_fuse(group, skip.device):
                self._fused(group, weights, gradients, buffers, lr, momentum, divisor, skip)
                continue
            gradients = [g.float() if divisor is None else g.float() / divisor for g in gradients]
            if group.method == "muon":
                muon_update(weights, gradients, buffers[0], lr, momentum, skip, self._muon_dtype)
                continue
            for slot, gradient in zip(slots, gradients, strict=True):
                state = [slot.parameter, *slot.buffers]
                for old, new in zip(state, self._plain(group, state, gradient, lr, momentum), strict=True):
                    old.copy_(torch.where(skip, old, new))

    def _can_fuse(self, group: ParamGroup, device: torch.device) -> bool:
        if device.type not in FUSED_DEVICES or torch.compiler.is_compiling():
            return False
        return device.type == "cpu" or not self._varies or (group.method == "sgd" and not self._nesterov)

    def _fused(
        self,
        group: ParamGroup,
        weights: list[Tensor],
        gradients: list[Tensor],
        buffers: list[list[Any]],
        lr: Tensor,
        momentum: Tensor,
        divisor: Tensor | None,
        skip: Tensor,
    ) -> None:
        """torch's kernels take momentum only as a number, which a CUDA graph would freeze."""
        number = self._usual_momentum
        if self._varies and momentum.is_cpu:
            number = momentum.item()
        elif self._varies:
            torch._foreach_mul_(buffers[0], torch.where(skip, 1.0, momentum / number))
        common: dict[str, Any] = {"lr": lr, "weight_decay": group.decay, "maximize": False}
        common |= {"fused": True, "grad_scale": divisor, "found_inf": skip.float()}
        if group.method == "sgd":
            velocities: list[Any] = buffers[0] if number else [None] * len(weights)
            nesterov = self._nesterov and number > 0
            sgd(weights, gradients, velocities, momentum=number, dampening=0.0, nesterov=nesterov, **common)
        else:
            means, squares, counts = buffers
            common |= {"beta1": number, "beta2": ADAM_BETA2, "eps": ADAM_EPS, "amsgrad": False}
            common |= {"decoupled_weight_decay": group.method == "adamw"}
            adam(weights, gradients, means, squares, [], counts, **common)

    def _plain(
        self, group: ParamGroup, state: list[Tensor], gradient: Tensor, lr: Tensor, scheduled: Tensor
    ) -> list[Tensor]:
        """The next values of a weight and its buffers."""
        weight, momentum = state[0].float(), scheduled if self._varies else self._usual_momentum
        if group.method == "adamw":
            weight = weight * (1 - lr * group.decay)
        elif group.decay:
            gradient = gradient + group.decay * weight
        if group.method == "sgd":
            velocity = gradient + momentum * state[1].float()
            return [
                weight - lr * (gradient + momentum * velocity if self._nesterov else velocity),
                velocity,
            ]
        mean = momentum * state[1] + (1 - momentum) * gradient
        square, count = torch.lerp(state[2], gradient.square(), 1 - ADAM_BETA2), state[3] + 1
        spread = (square / (1 - ADAM_BETA2**count)).sqrt() + ADAM_EPS
        return [weight - lr / (1 - momentum**count) * mean / spread, mean, square, count]

    def state(self) -> dict[str, Tensor]:
        slots = (slot for members in self.groups.values() for slot in members)
        return {
            f"{slot.name}.{number}": buffer for slot in slots for number, buffer in enumerate(slot.buffers)
        }
