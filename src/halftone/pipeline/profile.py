"""The profile stage. While `runtime.profile` is off it writes an empty record and never imports torch."""

import os

from halftone.core.params import load_params
from halftone.core.runs import RunName
from halftone.formats.diagnostics import PROFILE_DIR, PROFILE_FILE, ProfileRecord
from halftone.recipes.selection import Selection
from halftone.runtime.settings import RuntimeSettings


def profile() -> None:
    params = load_params()
    milliseconds = {}
    if RuntimeSettings.from_params(params).profile:
        # Silences the profiler's own log, which reports a missing GPU as an error.
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        from halftone.diagnostics.profile import profile_steps
        from halftone.training.job import Job

        PROFILE_DIR.mkdir(parents=True, exist_ok=True)
        for variant in Selection.from_params(params).variants:
            trace = PROFILE_DIR / f"{variant}.trace.json"
            milliseconds[variant] = profile_steps(Job.from_params(params, RunName(variant)), trace)
            print(f"{variant}: {sum(milliseconds[variant].values()):.1f} ms a step; open {trace} in Perfetto")
    ProfileRecord(milliseconds=milliseconds).save(PROFILE_FILE)
