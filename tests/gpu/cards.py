"""What the `gpu` tests share, and which kind of card they are on."""

import os
import sys

import pytest
import torch

from tests.support import ROOT, small

SIMULATED = "simulated_card.install" in sys.modules
needs_real_card = pytest.mark.skipif(
    SIMULATED, reason="the simulated card has no profiler and runs no Triton"
)
needs_simulated_card = pytest.mark.skipif(not SIMULATED, reason="looks inside the simulated card")
needs_simulated_processes = pytest.mark.skipif(
    not torch.version.cuda or (torch.cuda.is_available() and not SIMULATED),
    reason="starts processes on simulated cards, which needs a CUDA build of torch and no real card",
)


def on_gpu(changes):
    return small({"runtime.device": "cuda", **changes})


def simulated_cards(folder, count):
    """The environment in which a process finds that many. A card's file lists the commands that used it."""
    (folder / "cards").mkdir()
    for number in range(count):
        (folder / "cards" / str(number)).touch()
    paths = [str(ROOT / "tests/card"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths), "SIMULATED_CARDS": str(folder / "cards")}
