"""The `runtime` block of params.yaml: where and how a run executes."""

import re
from typing import Annotated, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from halftone.core.cluster.ray_setup import ClusterRequest
from halftone.core.params import AnyCase, Params, Settings, unknown_choice, validate

DEVICE_KINDS = ["auto", "cpu", "cuda", "mps", "xpu", "npu", "hpu", "mtia"]
# The keys that can change a trained model or its recorded speed.
TRAINING_KEYS = {
    *("device", "workers", "launcher", "compile", "cuda_graphs", "deterministic"),
    *("snapshot_every", "snapshot_keep"),
}


class RaySettings(Settings):
    address: str | None = None
    storage: str | None = None
    max_failures: NonNegativeInt = 3
    cores: PositiveInt | None = None


class RuntimeSettings(Settings):
    device: Annotated[str, AnyCase] = "auto"
    workers: PositiveInt = 1
    launcher: Annotated[Literal["local", "ray"], AnyCase] = "local"
    compile: Annotated[Literal["auto"] | bool, AnyCase] = "auto"
    cuda_graphs: bool = True
    deterministic: bool = False
    snapshot_every: PositiveInt | None = None
    snapshot_keep: PositiveInt = 3
    checkpoint_seconds: NonNegativeFloat = 120
    log_every: PositiveInt = 20
    resident_mb: Annotated[Literal["auto"] | NonNegativeInt, AnyCase] = "auto"
    loader_processes: Annotated[Literal["auto"] | NonNegativeInt, AnyCase] = "auto"
    profile: bool = False
    profile_operators: bool = False
    ray: RaySettings = RaySettings()

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(rf"auto|cpu|({'|'.join(DEVICE_KINDS[2:])})(:\d+)?", device):
            raise ValueError(unknown_choice("device", device, [*DEVICE_KINDS, "cuda:N"]))
        return device

    @property
    def own_device(self) -> str:
        """For stages beside `train`. With Ray, `device` is the cluster's, and this machine may have none."""
        return "auto" if self.launcher == "ray" and self.device != "cpu" else self.device

    @property
    def cluster(self) -> ClusterRequest:
        return ClusterRequest(self.ray.address, self.workers, self.ray.cores, self.device)

    @classmethod
    def from_params(cls, params: Params) -> "RuntimeSettings":
        return validate(cls, params.get("runtime"), "runtime")
