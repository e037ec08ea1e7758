"""Parameter groups and their updates, through torch's fused kernels. A device flag can skip an update."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from halftone.networks.build import head_of
from halftone.networks.whitening import Whitening
from halftone.recipes.optimization import MuonConfig, OptimizerConfig
from halftone.training.muon import muon_update

NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


@dataclass(frozen=True)
class Rates:
    """What the schedule says about one step."""

    factor: float
    whitening_factor: float
    momentum: float
    batch_size: int


@dataclass(frozen=True)
class Rule:
    method: str
    lr: float
    decay: float
    whitening: bool


@dataclass
class _Slot:
    name: str
    parameter: Tensor
    # Made up front: fused SGD leaves its own uninitialised when the first step is skipped.
    buffers: list[Tensor] = field(default_factory=list)


def rule_for(config: OptimizerConfig, module: nn.Module, name: str, is_head: bool) -> Rule:
    """By the module's type, never by a part of its name."""
    whitening = isinstance(module, Whitening)
    if isinstance(config, MuonConfig):
        if isinstance(module, nn.Conv2d) and name == "weight" and not is_head:
            return Rule("muon", config.lr, 0.0, whitening)
        lr = config.head_lr if is_head else config.other_lr
        return Rule("sgd", lr, config.sgd_decay_per_step / lr, whitening)
    exempt = ("norm" in config.no_decay and isinstance(module, NORMS)) or (
        "bias" in config.no_decay and name == "bias"
    )
    lr = config.lr * (config.head_lr_scale if is_head else 1)
    return Rule(config.name, lr, 0.0 if exempt else config.weight_decay, whitening)


class Optimizer:
    def __init__(self, network: nn.Module, config: OptimizerConfig) -> None:
        self.config = config
        self.groups: dict[Rule, list[_Slot]] = {}
        head = head_of(network)
        for path, parameter in network.named_parameters():
            if parameter.requires_grad:
                owner, _, name = path.rpartition(".")
                module = network.get_submodule(owner)
                rule = rule_for(config, module, name, module is head)
                buffers = [torch.zeros_like(parameter)]
                if rule.method in ("adam", "adamw"):
                    buffers += [torch.zeros_like(parameter), torch.zeros((), device=parameter.device)]
                self.groups.setdefault(rule, []).append(_Slot(path, parameter, buffers))

    def rate(self, lr: float, method: str, factor: float, batch_size: int) -> float:
        # Muon's update has a fixed size whatever the batch.
        follows = self.config.lr_batch_size and method != "muon"
        return (
            lr
            * factor
            * self.config.lr_scale
            * (batch_size / (self.config.lr_batch_size or 1) if follows else 1)
        )

    @torch.no_grad()
    def step(self, rates: Rates, divisor: Tensor, skip: Tensor) -> None:
        """Update by the gradients over `divisor`, unless `skip`."""
        on_device = {"fused": True, "grad_scale": divisor, "found_inf": skip.float(), "maximize": False}
        for rule, group in self.groups.items():
            slots = [(slot, slot.parameter.grad) for slot in group if slot.parameter.grad is not None]
            if not slots:
                continue
            weights, gradients = [slot.parameter for slot, _ in slots], [gradient for _, gradient in slots]
            buffers = [list(column) for column in zip(*(slot.buffers for slot, _ in slots), strict=True)]
            factor = rates.whitening_factor if rule.whitening else rates.factor
            rate = self.rate(rule.lr, rule.method, factor, rates.batch_size)
            common: dict[str, Any] = {"lr": rate, "weight_decay": rule.decay, **on_device}
            if rule.method == "muon":
                for weight, gradient, velocity in zip(weights, gradients, buffers[0], strict=True):
                    muon_update(weight, gradient.float() / divisor, velocity, rate, rates.momentum, skip)
            elif rule.method == "sgd":
                momentum = getattr(self.config, "sgd_momentum", rates.momentum)
                nesterov = getattr(self.config, "nesterov", True) and momentum > 0
                velocities: list[Any] = buffers[0] if momentum else [None] * len(weights)
                sgd(
                    weights,
                    gradients,
                    velocities,
                    momentum=momentum,
                    dampening=0.0,
                    nesterov=nesterov,
                    **common,
                )
            else:
                means, squares, counts = buffers
                common |= {"beta1": rates.momentum, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
                common |= {"decoupled_weight_decay": rule.method == "adamw"}
                adam(weights, gradients, means, squares, [], counts, **common)

    def state(self) -> dict[str, Tensor]:
        slots = (slot for group in self.groups.values() for slot in group)
        return {
            f"{slot.name}.{number}": buffer for slot in slots for number, buffer in enumerate(slot.buffers)
        }
