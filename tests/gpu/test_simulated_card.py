"""The simulated card refuses what a real one does. On a real card, these check that the rules are CUDA's."""

import pytest
import torch

from tests.gpu.cards import needs_simulated_card

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    "waits",
    [
        lambda x: x.sum().item(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: torch.ones(4).to(x.device),
        lambda x: torch.tensor([1.0], device=x.device),
    ],
)
def test_waits_are_noticed(waits):
    x = torch.ones(4, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        with pytest.raises(RuntimeError, match="synchronizing"):
            waits(x)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_host_tensors_are_refused():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(4, device="cuda") + torch.ones(4)


def test_a_capture_runs_nothing_and_a_replay_keeps_python_numbers():
    total, step, rate = torch.zeros(2, device="cuda"), torch.ones(2, device="cuda"), 2.0
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total += step * rate
    assert total.tolist() == [0, 0]
    rate = 100.0
    step.fill_(3)
    graph.replay()
    assert total.tolist() == [6, 6]


@needs_simulated_card
def test_a_graph_must_not_outlive_its_inputs():
    total, step = torch.zeros(2, device="cuda"), torch.ones(2, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total += step
    del step
    with pytest.raises(RuntimeError, match="freed"):
        graph.replay()
