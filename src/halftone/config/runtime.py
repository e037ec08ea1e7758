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
    """`auto` or `HOST:PORT` of a cluster. Null starts Ray on this machine."""
    storage: str | None = None
    """A folder that every node sees, or a URI such as `s3://bucket/path`. Null suits one machine only."""
    max_failures: NonNegativeInt = 3
    """How often dead workers are replaced before the run fails."""
    cores: PositiveInt | None = None
    """Cores reserved for each worker. With null it reserves one, and also uses its share of the idle ones."""


class RuntimeSettings(Settings):
    device: Annotated[str, AnyCase] = "auto"
    """`auto` takes a free GPU, else another accelerator, else the CPU. Also `cpu`, `cuda`, `cuda:N`, `mps`,
    `xpu` or `npu`. A missing device is an error."""
    workers: PositiveInt = 1
    launcher: Annotated[Literal["local", "ray"], AnyCase] = "local"
    """How many `workers` share each run and the features, and what starts them."""
    compile: Annotated[Literal["auto"] | bool, AnyCase] = "auto"
    """`true` compiles the step, into `.work/compiled`. `auto` does so on CUDA if the run is long enough."""
    cuda_graphs: bool = True
    """On one GPU, replay each step as one CUDA graph."""
    deterministic: bool = False
    """Deterministic kernels and no cuDNN autotuning. A CPU needs neither."""
    snapshot_every: PositiveInt | None = None
    snapshot_keep: PositiveInt = 3
    """Save a model each `snapshot_every` epochs, and keep the newest few."""
    checkpoint_seconds: NonNegativeFloat = 120
    """Time between checkpoints; 0 is every step."""
    log_every: PositiveInt = 20
    """Steps between reads from the device."""
    resident_mb: Annotated[Literal["auto"] | NonNegativeInt, AnyCase] = "auto"
    """A larger split is streamed to the device. `auto` is a GPU's free memory, and 2,048 elsewhere."""
    loader_processes: Annotated[Literal["auto"] | NonNegativeInt, AnyCase] = "auto"
    """Processes that decode images for each worker. `auto` is its share of the cores; 0 is no process."""
    profile: bool = False
    profile_operators: bool = False
    """`profile` traces a few steps of each variant, and `profile_operators` adds a range for each
    operator."""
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
