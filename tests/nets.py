"""Custom networks for tests; copied into each project's custom/ folder."""

import os
from collections import OrderedDict
from pathlib import Path

import torch
from torch import nn


def with_state(num_classes):
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, 2, 1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(64, num_classes),
    )


def without_state(num_classes):
    return nn.Sequential(nn.Conv2d(3, 8, 5, 4), nn.Tanh(), nn.Flatten(), nn.Linear(8 * 36, num_classes))


def planted(num_classes, fault=None):
    """The same function in fp32 whatever the fault, but `planted` works at a scale that fp16 cannot hold."""
    torch.manual_seed(0)
    layers = OrderedDict(
        first=nn.Conv2d(3, 8, 3, 2),
        relu=nn.ReLU(),
        shrink=Times(1.0),
        planted=nn.Conv2d(8, 8, 3, 2, bias=False),
        restore=Times(1.0),
        flatten=nn.Flatten(),
        head=nn.Linear(8 * 36, num_classes),
    )
    if fault == "overflow":
        layers.update(shrink=Times(1e3), restore=Times(1e-6))
        layers["planted"].weight.data *= 1e3
    elif fault == "underflow":
        layers.update(restore=Times(1e-12))
    elif fault == "faint":
        layers.update(restore=Times(1e-6))
    return nn.Sequential(layers)


class Times(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x.float() * self.factor


class LeansOnRounding(nn.Linear):
    """Two weights that are equal in a half type, and whose difference spoils every answer in fp32."""

    def __init__(self, num_classes):
        super().__init__(3, num_classes)
        self.register_buffer("pair", torch.tensor([[1.0], [1 + 2**-12]]))

    def forward(self, x):
        both = nn.functional.linear(torch.ones_like(x[:, :1, 0, 0]), self.pair).float()
        first_class = torch.eye(self.out_features)[0]
        return super().forward(x.mean((2, 3))) + 1e6 * (both[:, 1:] - both[:, :1]) * first_class


class Troubled(nn.Linear):
    def __init__(self, num_classes, trouble):
        super().__init__(3, num_classes)
        self.trouble, self.calls = trouble, 0

    def forward(self, x):
        self.calls += self.training
        if self.calls == 3 and self.trouble == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        if self.calls == 3 and self.trouble == "rank 1" and torch.distributed.get_rank() == 1:
            raise ValueError(f"planted failure in process {os.getpid()}")
        return super().forward(x.mean((2, 3)))


class Uncapturable(nn.Linear):
    """Networks that a CUDA graph cannot hold: one reads from the device, one counts in Python."""

    def __init__(self, num_classes, how):
        super().__init__(3, num_classes)
        self.how, self.calls = how, 0

    def forward(self, x):
        self.calls += 1
        factor = x.abs().max().item() if self.how == "reads" else 1 + self.calls % 2
        return super().forward(x.mean((2, 3))) * factor


def noting_collectives(num_classes):
    """Appends a line to collectives.txt for each all-reduce that the main worker waits for at once."""
    all_reduce = torch.distributed.all_reduce

    def noted(tensor, *args, async_op=False, **kwargs):
        if not async_op and torch.distributed.get_rank() == 0:
            with Path("collectives.txt").open("a") as file:
                file.write("gradients\n" if tensor.dim() == 1 and len(tensor) > 1000 else "other\n")
        return all_reduce(tensor, *args, async_op=async_op, **kwargs)

    torch.distributed.all_reduce = noted
    return without_state(num_classes)


def hungry(num_classes):
    """Few weights and little arithmetic, but large activations. BatchNorm makes its micro-batches matter."""
    return nn.Sequential(
        nn.Conv2d(3, 8, 1, bias=False),
        nn.BatchNorm2d(8),
        nn.Upsample(scale_factor=8),
        *(nn.Hardswish() for _ in range(4)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, num_classes),
    )
