"""One block of memory, seen as the host's or as the card's."""

import weakref

import torch

from simulated_card import devices
from simulated_card.activity import state
from simulated_card.allocator import allocator

HOST = torch.device("cpu")


def as_host(tensor):
    memory = tensor.untyped_storage().host_memory
    return torch.empty(0, dtype=tensor.dtype).set_(
        memory, tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def as_card(tensor):
    memory, card = tensor.untyped_storage(), devices.current()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), card, memory.nbytes())
    storage.host_memory = memory
    if memory.nbytes():
        weakref.finalize(storage, _free, allocator.allocate(memory.nbytes()), memory).atexit = False
    metadata = {
        "nbytes": memory.nbytes(),
        "data_ptr": memory.data_ptr(),
        "size": tensor.shape,
        "stride": tensor.stride(),
        "dtype": tensor.dtype,
        "device": card,
        "storage_offset": tensor.storage_offset(),
    }
    return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(metadata, storage)


def _free(block, memory):
    allocator.free(block)
    if state.capture is not None:
        state.capture.note_free(memory)


def pinned(tensor):
    tensor.untyped_storage().page_locked = True
    return tensor


def is_pinned(tensor):
    return getattr(tensor.untyped_storage(), "page_locked", False)


def mapped(function, value):
    """Several times faster than torch's pytree, and every operator pays for it."""
    if isinstance(value, list):
        return [mapped(function, item) for item in value]
    if isinstance(value, tuple):
        return tuple(mapped(function, item) for item in value)
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    return function(value)


def tensors_in(value):
    found = []
    mapped(lambda item: isinstance(item, torch.Tensor) and found.append(item), value)
    return found
