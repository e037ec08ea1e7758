"""The watch stage: tells `plan` and `download` when an input that DVC cannot see has changed.

It runs every time and before `plan`, so it reads params.yaml itself.
"""

from pathlib import Path

from halftone.config.data import DataParams
from halftone.core.params import load_params
from halftone.data.sources.location import bring_in_data
from halftone.data.sources.pulled import check_pulled
from halftone.data.sources.watching import local_data, record_state
from halftone.project.plan.unseen import named_files


def main() -> None:
    chosen = DataParams.read(params := load_params())
    dataset = Path(chosen.dataset)
    bring_in_data(dataset, chosen.data.corrections)
    if data := local_data(dataset):
        check_pulled(data)
    record_state(dataset, named_files(params))
