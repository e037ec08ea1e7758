"""torch.compile, which needs Triton on a GPU and a C or C++ compiler everywhere."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

# Each image size, micro-batch size and set of frozen weights is a compilation. At torch's own limit of 8,
# further ones would silently run uncompiled.
MOST_COMPILATIONS = 256


def compiled(function: Function, device: torch.device) -> Function:
    import torch._dynamo.config as dynamo
    import torch._functorch.config as functorch

    dynamo.recompile_limit = max(dynamo.recompile_limit, MOST_COMPILATIONS)
    # Steps run the backward pass outside autocast, and the compiler would otherwise trace it inside.
    functorch.backward_pass_autocast = "off"
    # A step has dozens of small independent kernels, such as one cast for each weight, to merge.
    options: Any = {"combo_kernels": device.type == "cuda"}
    return torch.compile(function, dynamic=False, options=options)  # type: ignore[return-value]


def check_compiler(device: torch.device) -> None:
    """Raises whatever compiling raises on this machine."""
    compiled(lambda values: values.sin() + 1, device)(torch.zeros(8, device=device))
