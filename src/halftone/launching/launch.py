"""The train stage: starts a run in this process, in local workers, or on Ray."""

from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.launching.claim import claimed
from halftone.runtime.device import pick_device
from halftone.training.job import Job
from halftone.training.worker import train


def launch(name: str) -> None:
    job = Job.from_params(load_params(), RunName.parse(name))
    with claimed(job):
        train(job, pick_device(job.runtime.device))
