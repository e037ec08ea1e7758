"""`halftone check`"""

import sys

from ruamel.yaml import YAML

from halftone.core.params import PARAMS_FILE, load_params
from halftone.core.runs import RunName


def check() -> None:
    """Validate params.yaml, and print the device and each variant's resolved recipe."""
    from halftone.config.resolve import quick_keys
    from halftone.config.runtime import RuntimeSettings
    from halftone.core.device.precision import PrecisionPolicy
    from halftone.core.device.select import check_no_gpu_is_lost, device_name, pick_device
    from halftone.project.plan.checks import checked_runs, warn_of_shortcuts

    params = load_params()
    warn_of_shortcuts(PARAMS_FILE.read_bytes())
    planned, runtime = checked_runs(params), RuntimeSettings.from_params(params)
    main_runs = [run for run in planned if run == RunName(run.variant)]
    writer = YAML(typ="safe", pure=True)
    writer.sort_base_mapping_type_on_output, writer.width = False, 110  # type: ignore[assignment]
    for run in main_runs:
        writer.dump({run.variant: planned[run].recipe.model_dump(mode="json")}, sys.stdout)
        if reduced := planned[run].plan.reduced:
            print(f"  # reduced from its recipe: {', '.join(reduced)}")
        if overridden := quick_keys(params, run.variant):
            print(f"  # the quick preset overrides: {', '.join(overridden)}")
        print()

    precision = planned[main_runs[0]].plan.precision
    print(f"dataset: {params['dataset']}\nruns: {', '.join(map(str, planned))}")
    if runtime.launcher == "ray":
        address = runtime.ray.address or "embedded"
        print(f"device: {runtime.device}, {runtime.workers} worker(s), Ray {address}")
        print(f"precision: {precision}")
    else:
        check_no_gpu_is_lost(runtime.device)
        pick_device(runtime.device, local_rank=runtime.workers - 1)  # fails if there are too few GPUs
        device = pick_device(runtime.device)
        print(f"device: {device} ({device_name(device)}), {runtime.workers} worker(s)")
        policy = PrecisionPolicy(precision, device)
        print(f"precision: {policy.name}{' (emulated)' if policy.emulated else ''}")
        if device.type != "cpu" and (stale := [str(run) for run in planned if _trained_on_cpu(run)]):
            print(
                f"warning: the results of {', '.join(stale)} come from a CPU, and DVC will keep them. "
                f"Set runtime.device={device.type} to train here."
            )
    print("params.yaml is valid.")


def _trained_on_cpu(run: RunName) -> bool:
    from halftone.evaluate.run_record import RunRecord

    return run.record_file.is_file() and RunRecord.load(run.record_file).training.hardware.device == "cpu"
