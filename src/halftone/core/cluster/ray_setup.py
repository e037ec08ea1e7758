"""What must be settled before Ray is imported."""

import os
import secrets
from typing import NamedTuple

from halftone.core.machine import require_extra


class ClusterRequest(NamedTuple):
    # None starts Ray on this machine.
    address: str | None
    workers: int
    # For each worker.
    cores: int | None
    device: str


def before_importing_ray(request: ClusterRequest) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Repeated every second wherever Ray runs without its dashboard, and harmless.
    os.environ.setdefault("RAY_DEDUP_LOGS_SKIP_REGEX", "State API may be temporarily unavailable")
    if request.address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system: stay on loopback
        # Ray would keep its token in the home folder, and the embedded Ray starts with a passing one.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    require_extra("ray", "runtime.launcher=ray")
