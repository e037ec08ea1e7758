import pytest
import torch


@pytest.fixture(autouse=True)
def _undo_deterministic_mode():
    yield
    torch.use_deterministic_algorithms(False)
