"""The train stage. A probe is fitted on stored features, and only other runs import torch."""

import os

from halftone.config.plan import Plan
from halftone.core.machine import under_torchrun
from halftone.core.runs import RunName
from halftone.train.job import Job
from halftone.train.probe import train_probe


def main(plan: Plan, run: RunName) -> None:
    job = Job.from_plan(plan, run)
    if not job.recipe.is_probe:
        from halftone.train.launch import launch

        launch(job, run, plan.settings("train"))
    elif not under_torchrun() or os.environ["RANK"] == "0":
        train_probe(job)
