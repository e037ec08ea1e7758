"""Runs the GPU tests and benchmarks in order of worth, for under ten minutes a call.

A call goes on from the results that it is given. A job that fails is reported and does not stop the rest.
"""

import argparse
import json
import math
import os
import re
import shutil
import signal
import sys
import time
import zipfile
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks import ROOT
from benchmarks.kit.jobs import CALL_SECONDS, Job, jobs
from benchmarks.kit.process import run_process
from benchmarks.kit.report import REPORT_FILE, report_text
from benchmarks.kit.results import DONE, RESULTS_FILE, Outcome, Results
from benchmarks.kit.schedule import waiting, work

# The others import what a kit's machine may lack.
TEST_FOLDERS = ("tests/gpu", "tests/data/loader", "tests/train")
UNPACKED = ROOT / ".work/kit-unpacked"


def arguments_of(job: Job, options: argparse.Namespace) -> list[str]:
    if job.contender == "pytest":
        workers = 0 if options.rehearse else min(8, (os.cpu_count() or 1) // 2)
        chosen = ["-m", "gpu and not slow", *(["-k", options.tests] if options.tests else [])]
        chosen += ["--continue-on-collection-errors", *(TEST_FOLDERS if options.kit else ())]
        return [
            "-m",
            "pytest",
            "-v",
            "--tb=short",
            "--show-capture=stdout",
            f"--numprocesses={workers}",
            *chosen,
        ]
    settings = {"job": asdict(job), "kit": options.kit, "cifar": options.cifar, "rehearse": options.rehearse}
    return ["-m", "benchmarks.gpu", json.dumps(settings, default=lambda path: str(path.resolve()))]


def environment_of(options: argparse.Namespace) -> dict[str, str]:
    paths = [ROOT / "src", ROOT, *([UNPACKED / "site"] if options.kit else [])]
    paths += [ROOT / "tests/card"] if options.rehearse else []
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join([*map(str, paths), *inherited])}


def run_job(options: argparse.Namespace, job: Job, seconds: float) -> Outcome:
    environment = environment_of(options)
    if job.data:
        # One folder of compiled code for all jobs.
        environment["TORCHINDUCTOR_CACHE_DIR"] = str(ROOT / ".work/compiled")
        if options.rehearse:
            environment["TORCHDYNAMO_DISABLE"] = "1"  # the simulated card runs no Triton
        if not job.is_peer:
            environment |= {"THP_MEM_ALLOC_ENABLE": "1", "GOMP_SPINCOUNT": "20000"}  # as the stages set them
    return run_process([sys.executable, "-u", *arguments_of(job, options)], ROOT, environment, seconds)


def check_machine(options: argparse.Namespace) -> None:
    """Or every job would fail for the same reason, and count as run."""
    code = "import benchmarks.gpu, torch; torch.ones(1, device='cuda')"
    outcome = run_process([sys.executable, "-c", code], ROOT, environment_of(options), math.inf)
    if outcome.state != DONE:
        raise SystemExit(f"{outcome.output[-2000:]}\nNo job was started: this machine cannot run them.")


def unpack_wheels(kit: Path) -> None:
    major, minor = sys.version_info[:2]
    shutil.rmtree(UNPACKED / "site", ignore_errors=True)
    for wheel in kit.glob("wheels/*.whl"):
        if re.search(r"-cp\d+-cp\d+-", wheel.name) and f"-cp{major}{minor}-" not in wheel.name:
            raise SystemExit(f"{wheel} is for another Python: pack the kit with --python {major}.{minor}")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(UNPACKED / "site")


def earlier_results(options: argparse.Namespace) -> Results:
    """Those handed back, and over them the jobs that have already run into `--out`."""
    own = options.out / RESULTS_FILE
    results = Results(options.rehearse)
    for path in filter(None, [options.resume, own.exists() and own]):
        earlier = Results.load(path)
        if earlier.rehearsal != options.rehearse:
            raise SystemExit(f"{path}: a rehearsal's results and real ones cannot be mixed")
        for name, outcome in earlier.outcomes.items():
            if earlier.has_run(name) or not results.has_run(name):
                results.outcomes[name] = outcome
    return results


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kit", description=__doc__)
    parser.add_argument("only", nargs="*", help="jobs or tables to run, even if they have run before")
    parser.add_argument("--kit", type=Path, help="the packed folder, for a machine with no network")
    parser.add_argument("--cifar", type=Path, help="as `dataset` would name it; the kit's by default")
    parser.add_argument("--records", nargs="*", type=Path, help="record scripts; the kit's by default")
    parser.add_argument("--out", type=Path, default=ROOT / ".work/gpu-results", help="gets the results")
    parser.add_argument("--resume", type=Path, help=f"an earlier call's {RESULTS_FILE}, to go on from")
    parser.add_argument("--seconds", type=float, default=CALL_SECONDS, help="the call's length, or inf")
    parser.add_argument("--every-recipe", action="store_true", help="also race each in three precisions")
    parser.add_argument("--tests", help="narrows the tests, as pytest's -k does")
    parser.add_argument("--rehearse", action="store_true", help="tiny jobs on the simulated card")
    options, started = parser.parse_args(arguments), time.monotonic()
    if options.kit and not (options.kit / "sheets").is_dir():
        parser.error(f"{options.kit} is no kit: `make gpu-kit` packs one")
    records = options.records or (sorted(options.kit.glob("records/*.py")) if options.kit else [])
    if missing := [path for path in records if not path.is_file()]:
        parser.error(f"{missing[0]} not found")
    known = jobs([path.resolve() for path in records], options.every_recipe)
    if unknown := set(options.only) - {name for job in known for name in (job.name, job.table)}:
        parser.error(f"there is no job {min(unknown)}; the jobs are {', '.join(job.name for job in known)}")

    results = earlier_results(options)
    chosen = [job for job in known if {job.name, job.table} & set(options.only)]
    if options.kit:
        unpack_wheels(options.kit)
    check_machine(options)
    options.out.mkdir(parents=True, exist_ok=True)
    seconds = options.seconds - (0 if options.rehearse else time.monotonic() - started)
    try:
        work(chosen or waiting(known, results), results, options.out, seconds, partial(run_job, options))
    finally:
        results.save(options.out)
        (options.out / REPORT_FILE).write_text(text := report_text(known, results), "utf-8")
        print(f"\n{text}")
    if left := waiting(known, results):
        minutes = sum(job.seconds for job in left) / 60
        print(f"{len(left)} job(s) are left, of about {minutes:.0f} min. Call again to go on.")
    else:
        print("Every job has run.")


if __name__ == "__main__":
    # An exit ends the running job's processes too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    main()
