"""What this machine offers."""

import importlib.util
import os

from halftone.core.errors import HalftoneError


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> int:
    """For libraries that do not read OMP_NUM_THREADS themselves."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else usable_cores()


def under_torchrun() -> bool:
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


def require_extra(extra: str, needed_by: str, *modules: str) -> None:
    """Refuse to go on without one of the package's optional dependencies."""
    if missing := [module for module in modules or [extra] if importlib.util.find_spec(module) is None]:
        raise HalftoneError(
            f"{needed_by} needs {missing[0]}: install Halftone with its `{extra}` extra, as in "
            f"`pip install -e '.[{extra}]'`"
        )
