"""CUDA's rules for one operator, and its result from the CPU's kernel."""

import torch

from simulated_card import devices, hollow
from simulated_card.activity import launch, state, wait
from simulated_card.memory import HOST, as_card, as_host, is_pinned, mapped, tensors_in

READS = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "bincount", "_linalg_eigh"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
PRODUCTS = {"convolution", "convolution_backward", "mm", "bmm", "addmm", "baddbmm"}
ALLOCATIONS = {"empty", "empty_strided", "empty_like", "new_empty", "new_empty_strided"}
HALF_TYPES = (torch.float16, torch.bfloat16)

_tuned_convolutions = set()


def kernel(operator, name):
    def run(*args, **kwargs):
        to_card = _apply_rules(name, args, kwargs)
        given = {}

        def down(value):
            if isinstance(value, torch.Tensor):
                own = as_host(value) if value.is_cuda else value
                given[id(own)] = value
                return own
            if isinstance(value, torch.device):
                devices.check(value)
                return HOST
            return value

        def up(value):
            if not isinstance(value, torch.Tensor):
                return value
            if id(value) not in given:
                return as_card(value) if to_card else value
            if given[id(value)].shape != value.shape:  # an out= argument was resized
                given[id(value)].data = as_card(value)
            return given[id(value)]

        with torch._C._AutoDispatchBelowAutograd():
            host_args, host_kwargs = mapped(down, args), mapped(down, kwargs)
            host_kwargs.pop("pin_memory", None)
            if state.capture is not None:
                state.capture.note_inputs(given.values())
            result = compute(operator, name, host_args, host_kwargs)
            if state.capture is not None:
                state.capture.note_call(operator, name, host_args, host_kwargs, result)
            if name not in ALLOCATIONS:
                launch(name)
            return mapped(up, result)

    return run


def compute(operator, name, args, kwargs):
    if hollow.IS_ON and (spared := hollow.without_computing(operator, args, kwargs)):
        return spared[0]
    if name in PRODUCTS and "out" not in kwargs:
        types = {tensor.dtype for tensor in tensors_in(args)}
        if len(types) > 1:
            raise RuntimeError(f"{name}: expected operands of one type, but found {types}")
        if (half := types.pop()) in HALF_TYPES:  # tensor cores sum in fp32
            widened = mapped(lambda value: value.float() if torch.is_tensor(value) else value, args)
            return mapped(
                lambda value: value if value is None else value.to(half), operator(*widened, **kwargs)
            )
    if name in ("_softmax", "_log_softmax") and args[2]:  # half in and float out, which only CUDA offers
        return operator(args[0].float(), args[1], False, **kwargs)
    if name in ("_softmax_backward_data", "_log_softmax_backward_data") and "out" not in kwargs:
        return operator(*args[:3], args[0].dtype).to(args[3])
    if is_random(operator):  # the card has a generator of its own
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(state.generator.get_state())
            result = operator(*args, **kwargs)
            state.generator.set_state(torch.get_rng_state())
        return result
    return operator(*args, **kwargs)


def is_random(operator):
    return torch.Tag.nondeterministic_seeded in operator.tags


def _apply_rules(name, args, kwargs):
    """Returns whether the result lies on the card."""
    if name in ("_to_copy", "copy_"):
        return _copy_rules(name, args, kwargs)
    if name.endswith("_like") or name.startswith("new_"):
        return (kwargs.get("device") or args[0].device).type == "cuda"
    if name in INDEXING:
        if any(index.dtype == torch.bool or index.is_cpu for index in tensors_in(args[1])):
            wait("a mask, or indices on the host")
    elif any(tensor.is_cpu and tensor.dim() for tensor in tensors_in((args, kwargs))):
        raise RuntimeError(f"{name}: Expected all tensors to be on the same device, but found cuda:0 and cpu")
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if name in READS:
        wait(name)
    if name.startswith("_fused_") and not _same_layout([tensors for tensors in args[:3] if tensors]):
        raise RuntimeError(f"{name}: params, grads and state must have same dtype, device, and layout")
    if name.startswith("convolution"):
        problem = name, *((tensor.shape, tensor.dtype) for tensor in tensors_in(args))
        if problem not in _tuned_convolutions and state.capture is not None:
            wait("cuDNN tunes a new shape")
        _tuned_convolutions.add(problem)
    return True


def _copy_rules(name, args, kwargs):
    if name == "copy_":
        source, to_card, non_blocking = args[1], args[0].is_cuda, args[2:] == (True,)
    else:
        source, non_blocking = args[0], kwargs.pop("non_blocking", False)
        to_card = (kwargs.get("device") or source.device).type == "cuda"
    if torch.is_tensor(source) and source.is_cuda != to_card:
        if not to_card:
            wait("download")
        elif not (non_blocking and is_pinned(source)):
            wait("upload that blocks, or is from pageable memory")
    return to_card


def _same_layout(lists):
    """The conditions of the fast path in torch's ForeachUtils.h."""

    def strides(tensor):
        return [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]

    one_type = len({tensor.dtype for tensor in tensors_in(lists)}) == 1
    rows = zip(*lists, strict=True)
    return one_type and all(strides(tensor) == strides(row[0]) for row in rows for tensor in row)
