"""Runs the GPU tests and benchmarks, the most telling first, for under ten minutes at a time.

The same command goes on with the jobs that are left. A job that fails is noted and does not stop the rest.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

KIT = Path(__file__).resolve().parent
STATUS_FILE = "status.json"
# A job starts only while the part has this share of its time left.
SHARE_TO_START = 0.5


def jobs(records: list[Path], rehearse: bool) -> dict[str, list[str]]:
    """Arguments for Python."""
    benchmark = ["-m", "benchmarks", "--cifar", str(KIT / "cifar10")]
    benchmark += ["--rehearse", "--rounds", "1"] if rehearse else []
    peers = ["--peers", "plain_loop", "expert_loop", "expert_compiled"]
    recipes = {
        variant: [*benchmark, "--only", "gpu", "--variants", variant, *peers]
        for variant in ("resnet50", "speedrun", "resnext29", "vgg16", "fast_resnet", "proxyless")
    }
    races = {
        f"record-{script.stem}": [*benchmark, "--only", "records", "--records", str(script.resolve())]
        for script in records
    }
    workers = str(max(1, min(8, (os.cpu_count() or 1) // 2)))
    return {
        "tests": [
            "-m",
            "pytest",
            "-v",
            "--tb=short",
            "-m",
            "gpu and not slow",
            "-n",
            workers,
            *gpu_test_files(),
        ],
        "resnet50": recipes.pop("resnet50"),
        **(races or {"record": [*benchmark, "--only", "records"]}),
        **recipes,
    }


def gpu_test_files() -> list[str]:
    """Other files import what the machine may lack."""
    return [
        str(path)
        for path in sorted(KIT.glob("tests/*/test_*.py"))
        if path.parent.name in ("gpu", "loading", "training")
    ]


def unpack() -> None:
    if not (KIT / "unpacked").exists():
        for wheel in KIT.glob("wheels/*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(KIT / "site")
        from benchmarks.kit.sheets import write_batches

        write_batches(KIT / "sheets", KIT / "cifar10")
        (KIT / "unpacked").touch()


def run_job(arguments: list[str], log: Path, seconds: float, rehearse: bool) -> str:
    paths = [KIT / "site", KIT / "src", KIT, *([KIT / "tests/card"] if rehearse else [])]
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([*map(str, paths), *inherited])}
    if rehearse and "benchmarks" in arguments:
        environment["TORCHDYNAMO_DISABLE"] = "1"  # the simulated card runs no Triton
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=KIT,
            env=environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            code = process.wait(seconds)
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as reason:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            if isinstance(reason, KeyboardInterrupt):
                raise
            return "cut short"
    return f"failed with code {code}" if code else "done"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="jobs to run, even if they have run before")
    parser.add_argument("--out", type=Path, default=KIT / "results", help="gets a log for each job")
    parser.add_argument("--records", nargs="*", type=Path, default=sorted(KIT.glob("records/*.py")))
    parser.add_argument("--seconds", type=float, default=570, help="the length of this part")
    parser.add_argument("--rehearse", action="store_true", help="tiny runs on the simulated card")
    options = parser.parse_args()
    deadline, known = time.monotonic() + options.seconds, jobs(options.records, options.rehearse)
    if unknown := set(options.only) - set(known):
        parser.error(f"there is no job {unknown.pop()}; the jobs are {', '.join(known)}")
    unpack()
    options.out.mkdir(parents=True, exist_ok=True)
    # Kept in the kit, since each part may be given a new --out.
    status = json.loads((KIT / STATUS_FILE).read_text()) if (KIT / STATUS_FILE).exists() else {}
    for number, name in enumerate(options.only or [name for name in known if name not in status]):
        left = deadline - time.monotonic()
        if number and left < SHARE_TO_START * options.seconds:
            break
        status[name] = run_job(known[name], options.out / f"{name}.log", left, options.rehearse)
        for folder in (KIT, options.out):
            (folder / STATUS_FILE).write_text(json.dumps(status, indent=2))
        print(f"{name}: {status[name]}; see {options.out / name}.log", flush=True)
    left_over = [name for name in known if name not in status]
    print(f"Run this again for: {', '.join(left_over)}." if left_over else "Every job has run.")


if __name__ == "__main__":
    main()
