"""A run that a test steps through by hand."""

import copy

import torch

from halftone.core.device.select import pick_device
from halftone.train.build import build_run
from tests.support import job_for, small


class Stepper:
    def __init__(self, changes, name="tiny", device="cpu"):
        self.run = build_run(job_for(small(changes), name), pick_device(device))
        self.run.runner.prepare(self.run.most_epochs)
        self.step, self.network, self.result = self.run.step, self.run.step.network, self.run.step.result
        self.total_steps = self.run.schedule.total_steps
        self.steps = [
            step for epoch in range(self.run.recipe.epochs) for step in self.run.schedule.steps(epoch)
        ]

    def twin(self):
        """A copy of the network on the host, for a reference to train."""
        return copy.deepcopy(self.network).cpu()

    def take(self, step):
        for shape in self.step.feed([step]):
            self.run.runner(shape)
        return self.step.read_stats(0, 1)[0]

    def __iter__(self):
        """Takes each step of the run, then yields its images and labels."""
        for epoch in range(self.run.recipe.epochs):
            steps = self.run.schedule.steps(epoch)
            for batches, shape in zip(
                list(self.run.loader.batches(steps)), self.step.feed(steps), strict=True
            ):
                self.run.runner(shape)
                yield tuple(torch.cat([getattr(b, n) for b in batches]).cpu() for n in ("images", "labels"))


def flat(network):
    return torch.cat([parameter.detach().float().cpu().flatten() for parameter in network.parameters()])
