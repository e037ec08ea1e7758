"""The profile stage. While `runtime.profile` is off it writes an empty record and never imports torch."""

import os
from typing import TYPE_CHECKING

from halftone.config.recipe import ProbeRecipe
from halftone.core.listed_outputs import delete_listed, list_outputs
from halftone.core.runs import RunName
from halftone.train.diagnostics import PROFILE_DIR, PROFILE_FILE, ProfileRecord

if TYPE_CHECKING:
    from halftone.config.plan import Plan


def main(plan: "Plan") -> None:
    delete_listed(PROFILE_DIR)
    milliseconds = {}
    if variants := plan.settings("profile")["variants"]:
        # Silences the profiler's own log, which reports a missing GPU as an error.
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        from halftone.core.device.sharing import machine_share
        from halftone.train.job import Job
        from halftone.train.profile import profile_steps

        PROFILE_DIR.mkdir(parents=True, exist_ok=True)
        for variant in variants:
            if isinstance(plan.run(RunName(variant)).recipe, ProbeRecipe):
                print(f"{variant} takes no training steps, so it has no profile")
                continue
            trace = PROFILE_DIR / f"{variant}.trace.json"
            job = Job.from_plan(plan, RunName(variant))
            with machine_share(job.runtime.own_device):
                milliseconds[variant] = profile_steps(job, trace)
            print(f"{variant}: {sum(milliseconds[variant].values()):.1f} ms a step; open {trace} in Perfetto")
    ProfileRecord(milliseconds=milliseconds).save(PROFILE_FILE)
    list_outputs(PROFILE_DIR, [PROFILE_DIR / f"{variant}.trace.json" for variant in milliseconds])
