"""A run that a test steps through by hand."""

import copy

import torch

from halftone.runtime.device import pick_device
from halftone.training.setup import Setup
from tests.support import job_for, small


class Stepper:
    def __init__(self, changes, name="tiny", device="cpu"):
        self.run = Setup(job_for(small(changes), name), pick_device(device))
        self.network, self.result = self.run.learner.network, self.run.learner.result
        self.total_steps = self.run.timeline.total_steps

    def twin(self):
        """A copy of the network on the host, for a reference to train."""
        return copy.deepcopy(self.network).cpu()

    def __iter__(self):
        """Takes each step of the run, then yields its images and labels."""
        for epoch in range(self.run.recipe.epochs):
            steps = self.run.timeline.steps(epoch)
            for step, batches in zip(steps, self.run.loader.batches(steps), strict=True):
                self.run.take_step(step, batches)
                yield tuple(torch.cat([getattr(b, n) for b in batches]).cpu() for n in ("images", "labels"))


def flat(network):
    return torch.cat([parameter.detach().float().cpu().flatten() for parameter in network.parameters()])
