"""Puts the simulated card into torch. This leans on private interfaces, tried with torch 2.11 and 2.14."""

import ctypes
import warnings
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_map_only

from simulated_card import devices
from simulated_card.activity import state, wait
from simulated_card.allocator import allocator
from simulated_card.collectives import install_collectives
from simulated_card.graphs import Event, Graph, Stream, capture, new_pool, on_stream
from simulated_card.kernels import kernel
from simulated_card.memory import is_pinned, pinned
from simulated_card.models import PROPERTIES

# These touch no memory, so torch's own versions serve.
METADATA_OPERATORS = {
    *("_unsafe_view", "set_", "lift_fresh", "lift", "detach_"),
    *("is_set_to", "is_same_size", "is_pinned", "unsafe_split"),
}

# torch holds only raw pointers to these.
_kept_alive = []


def install():
    torch._C._ensureCUDADeviceGuardSet()
    _claim_a_context()
    torch.autograd.set_multithreading_enabled(False)
    torch.backends.cudnn.enabled = False  # batch_norm would choose a kernel that the CPU lacks
    _replace_kernels()
    _replace_runtime()
    _replace_allocators()
    install_collectives()


def _claim_a_context():
    """backward() asks the driver's hasPrimaryContext(); isBuilt(), two slots earlier, answers for it."""
    get_hooks = ctypes.CDLL(f"{torch.__path__[0]}/lib/libtorch_cpu.so")._ZN2at6detail12getCUDAHooksEv
    get_hooks.restype = ctypes.POINTER(ctypes.c_void_p)
    hooks, header = get_hooks(), 2
    table = (ctypes.c_void_p * 128).from_buffer_copy(ctypes.string_at(hooks[0] - 8 * header, 1024))
    table[header + 4] = table[header + 2]
    hooks[0] = ctypes.addressof(table) + 8 * header
    # C++ calls the hooks' destructor through this table, after Python has freed all that it owns.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))


def _replace_kernels():
    library, has = torch.library.Library("aten", "IMPL"), torch._C._dispatch_has_kernel_for_dispatch_key
    _kept_alive.append(library)
    explicit = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, full_name = qualified.partition("::")
        name, _, overload = full_name.partition(".")
        if namespace != "aten" or name in METADATA_OPERATORS:
            continue
        generic = any(has(qualified, key) for key in explicit)
        if has(qualified, "CUDA") or (generic and not has(qualified, "CompositeImplicitAutograd")):
            operator = getattr(getattr(torch.ops.aten, name), overload or "default")
            if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
                with warnings.catch_warnings(action="ignore"):
                    library.impl(full_name, kernel(operator, name), "CUDA")


def _answer(value):
    return lambda *_, **__: value


def _replace_runtime():
    def shared():
        """Dynamo wants the two modules' functions to be distinct objects."""
        return {
            "is_available": _answer(True),
            "device_count": _answer(devices.COUNT),
            "synchronize": lambda *_: wait("synchronize"),
            "memory_allocated": lambda *_: allocator.settle().allocated,
            "memory_reserved": lambda *_: allocator.reserved,
            "max_memory_allocated": lambda *_: allocator.peak_allocated,
            "max_memory_reserved": lambda *_: allocator.peak_reserved,
            "reset_peak_memory_stats": lambda *_: allocator.reset_peaks(),
            "empty_cache": lambda: allocator.empty_cache(),
        }

    generator = SimpleNamespace(clone_state=_answer(None), graphsafe_set_state=_answer(None))
    vars(torch.accelerator).update(
        shared(), current_accelerator=_answer(torch.device("cuda")), set_device_index=devices.choose
    )
    vars(torch.cuda).update(
        shared(),
        _initialized=True,
        _exchange_device=_answer(0),
        _maybe_exchange_device=_answer(0),
        _sleep=_answer(None),
        current_device=lambda: state.index,
        set_device=devices.choose,
        get_device_properties=_answer(PROPERTIES),
        manual_seed=state.generator.manual_seed,
        manual_seed_all=state.generator.manual_seed,
        get_rng_state=lambda *_: state.generator.get_state(),
        set_rng_state=lambda value, *_: state.generator.set_state(value),
        default_generators=(generator,) * devices.COUNT,
        get_sync_debug_mode=lambda: state.sync_debug_mode,
        set_sync_debug_mode=lambda mode: setattr(state, "sync_debug_mode", mode),
        is_current_stream_capturing=lambda: state.capture is not None,
        CUDAGraph=Graph,
        graph=capture,
        Stream=Stream,
        current_stream=Stream,
        stream=on_stream,
        graph_pool_handle=new_pool,
        mem_get_info=lambda *_: (PROPERTIES.total_memory - allocator.reserved, PROPERTIES.total_memory),
        Event=Event,
    )


def _replace_allocators():
    deepcopy, empty, load = torch.Tensor.__deepcopy__, torch.empty, torch.load

    def copy_without_the_allocator(tensor, memo):
        return (
            memo.setdefault(id(tensor), tensor.detach().clone()) if tensor.is_cuda else deepcopy(tensor, memo)
        )

    def empty_maybe_pinned(*args, pin_memory=False, **kwargs):
        return pinned(empty(*args, **kwargs)) if pin_memory else empty(*args, **kwargs)

    def load_through_the_host(file, map_location=None, **kwargs):
        content = load(file, "cpu", **kwargs)
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(map_location or "cpu"), content)

    torch.load = load_through_the_host
    torch.Tensor.__deepcopy__ = copy_without_the_allocator
    torch.Tensor.pin_memory = lambda tensor: pinned(tensor.clone())
    torch.Tensor.is_pinned = is_pinned
    torch.empty = empty_maybe_pinned
