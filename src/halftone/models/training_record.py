"""What happened in a training run: `training.json`, beside the weights."""

from pydantic import BaseModel

from halftone.core.versioned import Versioned

TRAINING_FILE = "training.json"


class Hardware(BaseModel):
    device: str  # cpu, cuda, mps, ...
    name: str
    threads: int
    workers: int
    # The micro-batches in each worker's step: the recipe's, or more where that did not fit. None for a probe.
    accumulation: int | None = None
    # Half values were rounded from fp32 kernels, so timings say nothing about half precision's speed.
    emulated: bool
    tf32: bool
    compiled: bool
    # Each step was the replay of a CUDA graph, or of two around the exchange of gradients.
    captured: bool = False
    # What was given up, such as compiling or capturing, and why.
    fallbacks: list[str] = []
    torch: str


class EpochRow(BaseModel, extra="allow"):
    """Also holds `train_<name>` and `val_<name>` for each metric: None if not measured, or not finite."""

    epoch: int  # from 1
    step: int  # steps done by its end
    image_size: int
    lr: float
    loss_scale: float
    skipped_steps: int  # in this epoch
    seconds: float  # since the start, validation included

    def metric(self, split: str, name: str) -> float | None:
        return getattr(self, f"{split}_{name}", None)

    def metrics(self, split: str) -> dict[str, float | None]:
        named = (self.model_extra or {}).items()
        return {key.removeprefix(f"{split}_"): value for key, value in named if key.startswith(f"{split}_")}

    @property
    def validated(self) -> bool:
        return self.metric("val", "top1") is not None


class TrainingRecord(Versioned):
    hardware: Hardware
    parameters: int
    steps: int
    skipped_steps: int
    seconds: float
    images_per_s: float
    peak_memory_mb: float
    # The share of the machine's cores that other programs kept busy meanwhile.
    other_load: float | None = None
    kept_epoch: int  # 0 is the fitted head that the run started from
    # The validation metric that chose it.
    metric: str = "top1"
    # On validation before the first step, for a run that starts from a fitted head.
    start: dict[str, float | None] | None = None
    # A probe has no epochs. Its rows are fits at these strengths of regularisation.
    head_decays: list[float] | None = None
    seconds_to_target: float | None
    history: list[EpochRow]
    # (step, scale from that step on); the scale is 1 outside fp16.
    loss_scales: list[tuple[int, float]]
