"""`halftone check`: validates params.yaml and prints what a run would do."""

import yaml

from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.formats.run_record import RunRecord
from halftone.pipeline.plan import checked_plans
from halftone.recipes.resolve import quick_keys
from halftone.runtime.device import device_name, pick_device
from halftone.runtime.precision import PrecisionPolicy
from halftone.runtime.settings import RuntimeSettings


def check() -> None:
    params = load_params()
    plans, runtime = checked_plans(params), RuntimeSettings.from_params(params)
    main_runs = [run for run in plans if run == RunName(run.variant)]
    for run in main_runs:
        recipe = plans[run].recipe.model_dump(mode="json")
        print(
            yaml.safe_dump({run.variant: recipe}, sort_keys=False, default_flow_style=None, width=110), end=""
        )
        if plans[run].reduced:
            print(f"  # reduced from its recipe: {', '.join(plans[run].reduced)}")
        if overridden := quick_keys(params, run.variant):
            print(f"  # the quick preset overrides: {', '.join(overridden)}")
        print()

    precision = plans[main_runs[0]].precision
    print(f"dataset: {params['dataset']}\nruns: {', '.join(map(str, plans))}")
    if runtime.launcher == "ray":
        print(
            f"device: {runtime.device}, {runtime.workers} worker(s), Ray {runtime.ray.address or 'embedded'}"
        )
        print(f"precision: {precision}")
    else:
        pick_device(runtime.device, local_rank=runtime.workers - 1)
        device = pick_device(runtime.device)
        print(f"device: {device} ({device_name(device)}), {runtime.workers} worker(s)")
        print(f"precision: {precision}{' (emulated)' if PrecisionPolicy(precision, device).emulated else ''}")
        if device.type != "cpu" and (stale := [str(run) for run in plans if _trained_on_cpu(run)]):
            print(
                f"warning: the results of {', '.join(stale)} come from a CPU, and DVC will keep them. "
                f"Set runtime.device={device.type} to train here."
            )
    print("params.yaml is valid.")


def _trained_on_cpu(run: RunName) -> bool:
    return run.record_file.is_file() and RunRecord.load(run.record_file).training.hardware.device == "cpu"
