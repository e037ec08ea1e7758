"""What the `gpu` tests share, and which kind of card they are on."""

import sys

import pytest
import torch  # noqa: F401  (the simulated card comes with this import)

from tests.support import small

SIMULATED = "simulated_card.install" in sys.modules
needs_real_card = pytest.mark.skipif(
    SIMULATED, reason="the simulated card has no profiler and runs no Triton"
)
needs_simulated_card = pytest.mark.skipif(not SIMULATED, reason="looks inside the simulated card")


def on_gpu(changes):
    return small({"runtime.device": "cuda", **changes})
