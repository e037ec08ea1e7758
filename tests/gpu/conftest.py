import pytest
import torch

from halftone.core.device.memory import release_cached_memory
from tests.gpu.cards import SIMULATED


@pytest.fixture(autouse=True)
def _undo_deterministic_mode():
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def card():
    """A function that makes the simulated card another model, or leaves only so much of it free."""

    def choose(model=None, free_mb=None):
        from simulated_card import models

        release_cached_memory(torch.device("cuda"), collect=True)
        models.choose(model, free_mb and (torch.cuda.memory_reserved() / 2**20 + free_mb) / 1024)

    yield choose
    if SIMULATED:
        choose()
