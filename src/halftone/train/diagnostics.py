"""Results of the numerics and profile diagnostics."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from halftone.core.versioned import Versioned

NUMERICS_DIR = Path("metrics/numerics")
PROFILE_DIR = Path("metrics/profile")
PROFILE_FILE = PROFILE_DIR / "steps.json"

HalfFormat = Literal["fp16", "bf16"]


class LayerNumerics(BaseModel):
    layer: str
    # Shares of the non-zero fp32 gradient values that the format rounds to zero.
    underflow_unscaled: float
    underflow_scaled: float
    # Doublings between the largest activation or scaled gradient and the format's limit; negative overflows.
    headroom_bits: float
    # Cosine between the weight gradient and fp32's; None where it is not finite.
    agreement: float | None
    problem: Literal["overflow", "underflow"] | None


class FormatNumerics(BaseModel):
    loss_scale: float
    layers: list[LayerNumerics]  # in the order of the forward pass


class NumericsRecord(Versioned):
    """`metrics/numerics/<variant>.json`"""

    images: int
    formats: dict[HalfFormat, FormatNumerics]
    advice: str

    @property
    def has_problem(self) -> bool:
        return any(layer.problem for half in self.formats.values() for layer in half.layers)


class ProfileRecord(Versioned):
    """Mean milliseconds a step, by variant and then by range. Empty while `runtime.profile` is off."""

    milliseconds: dict[str, dict[str, float]]
