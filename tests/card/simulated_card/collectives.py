"""NCCL's part, played by gloo on the cards' memory. As with NCCL, the host does not wait."""

import torch.distributed as distributed

from simulated_card.activity import launch, state
from simulated_card.memory import as_host


def install_collectives():
    distributed.get_default_backend_for_device = lambda device: "gloo"
    for name in ("all_reduce", "broadcast"):
        setattr(distributed, name, _on_the_host(name, getattr(distributed, name)))


def _on_the_host(name, collective):
    def run(tensor, *args, **kwargs):
        if not tensor.is_cuda:
            return collective(tensor, *args, **kwargs)
        if state.capture is not None:
            raise RuntimeError(f"{name} cannot be captured")
        if not tensor.is_contiguous():
            raise ValueError("Tensors must be contiguous")
        launch(name)
        return collective(as_host(tensor), *args, **kwargs)

    return run
