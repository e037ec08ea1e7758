"""fp16's loss scale, kept on the device. Unlike torch's GradScaler it can be fixed, and it has a floor."""

import torch
from torch import Tensor

INITIAL = 65536.0
FLOOR = 1.0
CEILING = 2.0**24
CLEAN_STEPS_TO_GROW = 2000


class LossScale:
    def __init__(self, precision: str, setting: str | float, device: torch.device) -> None:
        self.dynamic = precision == "fp16" and setting == "dynamic"
        start = INITIAL if self.dynamic else float(setting) if precision == "fp16" else 1.0
        self.value = torch.full((), start, device=device)
        self.clean_steps = torch.zeros((), device=device)

    def update(self, skipped: Tensor) -> None:
        if self.dynamic:
            clean = torch.where(skipped, 0.0, self.clean_steps + 1)
            factor = torch.where(skipped, 0.5, torch.where(clean >= CLEAN_STEPS_TO_GROW, 2.0, 1.0))
            self.value.mul_(factor).clamp_(FLOOR, CEILING)
            self.clean_steps.copy_(clean % CLEAN_STEPS_TO_GROW)

    def state(self) -> dict[str, Tensor]:
        return {"value": self.value, "clean_steps": self.clean_steps}
