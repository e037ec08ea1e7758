"""Names of runs: a variant, alone or with another seed or precision."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from halftone.core.errors import HalftoneError

SCORES_DIR = Path("data/scores")
RECORD_FILE, NUMERICS_FILE, PREDICTIONS_FILE = "run.json", "numerics.json", "predictions.csv"
HEAT_MAPS_DIR = "heat-maps"
RECORDS_DIR = Path("metrics/runs")
LIVE_DIR = Path("metrics/live")


@dataclass(frozen=True)
class RunName:
    """`vgg16`, `vgg16.seed-1` (from extra_seeds) or `vgg16.fp16` (from compare_precisions)."""

    variant: str
    seed: int | None = None
    # As the user spelt it, since DVC builds the stage's paths from the same text.
    precision: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([\w-]+)(?:\.seed-(\d+)|\.(\w+))?", text)
        if not match:
            raise HalftoneError(f"{text!r} names no run; examples: vgg16, vgg16.seed-1, vgg16.fp16")
        variant, seed, precision = match.groups()
        return cls(variant, None if seed is None else int(seed), precision)

    def __str__(self) -> str:
        if self.seed is not None:
            return f"{self.variant}.seed-{self.seed}"
        return f"{self.variant}.{self.precision}" if self.precision else self.variant

    @property
    def model_dir(self) -> Path:
        return Path("models") / str(self)

    @property
    def scores_dir(self) -> Path:
        """`evaluate` writes here, and DVC caches it. `plot` copies the record to `record_file`, for Git."""
        return SCORES_DIR / str(self)

    @property
    def record_file(self) -> Path:
        return RECORDS_DIR / f"{self}.json"
