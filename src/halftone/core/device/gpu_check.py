"""Finds out why torch cannot use a GPU that the machine has, so that no run falls to the CPU unasked."""

import os
import shutil
import subprocess
import warnings
from contextlib import suppress

import torch

from halftone.core.errors import HalftoneError

_OR_THE_CPU = "To run on the CPU, set runtime.device=cpu"


def check_no_gpu_is_lost(requested: str) -> None:
    """Hiding all GPUs with CUDA_VISIBLE_DEVICES is also a way to ask for the CPU."""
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
