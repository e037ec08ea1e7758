"""While IS_ON, operators on large tensors compute nothing and give zeros.

Their memory is counted as ever, and the host never touches it. So a step of ImageNet's size can be measured.
"""

import mmap

import torch

from simulated_card.memory import mapped, tensors_in

IS_ON = False
LARGE = 2**21


def without_computing(operator, args, kwargs):
    """None where the operator is small enough to run."""
    if not any(tensor.numel() > LARGE for tensor in tensors_in((args, kwargs))) and tensors_in(args):
        return None
    given = {}

    def to_meta(value):
        if not torch.is_tensor(value):
            return torch.device("meta") if isinstance(value, torch.device) else value
        own = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
        given[id(own)] = value, own
        return own

    def from_meta(value):
        if not torch.is_tensor(value):
            return value
        if id(value) in given:
            return given[id(value)][0]
        size = value.untyped_storage().nbytes()
        if size <= LARGE:
            return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype).zero_()
        pages = torch.frombuffer(mmap.mmap(-1, size), dtype=value.dtype)
        return pages.as_strided(value.shape, value.stride())

    if "_foreach_" in operator.name() or "_fused_" in operator.name():
        return None  # weights, which are real
    result = operator(*mapped(to_meta, args), **mapped(to_meta, kwargs))
    if not given and not any(tensor.numel() > LARGE for tensor in tensors_in(result)):
        return None
    return (mapped(from_meta, result),)
