"""Choosing a device, and setting the process up to use it well."""

import ctypes
import os
import platform
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from torch import Tensor

from halftone.core.errors import HalftoneError

# The variable that lists the GPUs which a stage has locked. `auto` then stands for those.
LOCKED_GPUS = "HALFTONE_LOCKED_GPUS"
_OR_THE_CPU = "To run on the CPU, set runtime.device=cpu"


def pick_device(requested: str, local_rank: int = 0) -> torch.device:
    """`auto` is CUDA, then another accelerator, then the CPU. A missing device is an error."""
    accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if requested == "cpu" or (requested == "auto" and accelerator is None):
        return torch.device("cpu")
    kind, _, first = requested.partition(":")
    if accelerator is None or kind not in ("auto", accelerator.type):
        valid = ", ".join(["auto", "cpu", *([accelerator.type] if accelerator else [])])
        raise HalftoneError(f"runtime.device: PyTorch finds no {kind} device here; valid choices: {valid}")
    index, count = int(first or 0) + local_rank, torch.accelerator.device_count()
    if requested == "auto" and LOCKED_GPUS in os.environ:
        index = int(os.environ[LOCKED_GPUS].split(",")[local_rank])
    if index >= count:
        raise HalftoneError(
            f"runtime.device and runtime.workers ask for {accelerator.type}:{index}, "
            f"but this machine has {count} such device(s)"
        )
    check_kernels_exist(device := torch.device(accelerator.type, index))
    return device


def prepare_process(device: torch.device, deterministic: bool = False, autotune: bool = True) -> None:
    """cuDNN's `autotune` costs a search for each new shape, so it pays only where shapes repeat."""
    if device.type == "cpu":
        _keep_freed_memory()
    else:
        torch.accelerator.set_device_index(device.index or 0)
    torch.backends.cudnn.benchmark = autotune and not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)


@contextmanager
def without_autotuning() -> Iterator[None]:
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def memory_format(device: torch.device) -> torch.memory_format:
    """Ascend has no channels-last. Apple's and Radeon's convolutions are very slow in it."""
    plain = device.type in ("npu", "mps") or (device.type == "cuda" and torch.version.hip)
    return torch.contiguous_format if plain else torch.channels_last


def upload(values: Tensor, device: torch.device, into: Tensor | None = None) -> Tensor:
    """Queue a copy to the device. From page-locked memory, CUDA does that without waiting."""
    queued = device.type == "cuda"
    if queued and not values.is_pinned():
        values = values.pin_memory()
    return values.to(device, non_blocking=queued) if into is None else into.copy_(values, non_blocking=queued)


def _keep_freed_memory() -> None:
    """glibc unmaps every large tensor on release, and the next step pays to fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)


def device_name(device: torch.device) -> str:
    if device.type != "cpu":
        describe = getattr(getattr(torch, device.type, None), "get_device_name", None)
        return describe(device) if describe else device.type
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def seed_device(device: torch.device, seed: int) -> None:
    """Cheap enough for every step, unlike torch.manual_seed."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.get_device_module(device).manual_seed(seed)


def check_no_gpu_is_lost(requested: str) -> None:
    """Refuses to fall back to the CPU unasked, where torch cannot use a GPU that the machine has.

    Hiding all GPUs with CUDA_VISIBLE_DEVICES is also a way to ask for the CPU.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    if requested.partition(":")[0] not in ("auto", "cuda") or not visible.startswith(
        (*"0123456789", "GPU", "MIG")
    ):
        return
    with warnings.catch_warnings(action="ignore"):
        if torch.accelerator.is_available() or not (gpu := _nvidia_gpu()):
            return
    raise HalftoneError(f"this machine has {gpu}, but PyTorch cannot use it: {_cause()}. {_OR_THE_CPU}")


def check_kernels_exist(device: torch.device) -> None:
    """torch lists a GPU that is too old for it, and fails only at the first kernel."""
    if device.type != "cuda" or torch.version.hip:
        return
    built = [int(name.partition("_")[2].rstrip("af")) for name in torch.cuda.get_arch_list()]
    gpu = torch.cuda.get_device_properties(device)
    if built and 10 * gpu.major + gpu.minor < min(built):
        raise HalftoneError(
            f"{gpu.name} has compute capability {gpu.major}.{gpu.minor}, and this PyTorch "
            f"({torch.__version__}) has kernels only from {min(built) / 10} on. Install a build for an older "
            f"CUDA. {_OR_THE_CPU}"
        )


def _nvidia_gpu() -> str | None:
    if program := shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.TimeoutExpired):
            listing = subprocess.run([program, "-L"], capture_output=True, text=True, timeout=30).stdout
            if listing.startswith("GPU 0: "):
                return listing.removeprefix("GPU 0: ").partition(" (UUID")[0].splitlines()[0]
            # After a driver's update and before the reboot.
            if "version mismatch" in listing:
                return "an NVIDIA GPU"
    return None


def _cause() -> str:
    if not torch.version.cuda:
        return f"this build ({torch.__version__}) has no CUDA. Install one that has"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return f"it is built for CUDA {torch.version.cuda}, and says: {str(error).strip().rstrip('.')}"
    return "it finds no device. Check CUDA_VISIBLE_DEVICES"
