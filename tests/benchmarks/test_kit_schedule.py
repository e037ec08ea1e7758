"""The kit's order, budget, progress and report, with jobs whose times and figures are known."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

from benchmarks.kit import __main__ as kit
from benchmarks.kit.jobs import CALL_SECONDS, SECONDS_TO_PREPARE, jobs
from benchmarks.kit.process import run_process
from benchmarks.kit.report import report_text, target_rows
from benchmarks.kit.results import CUT_SHORT, DONE, FAILED, OUT_OF_MEMORY, Outcome, Results
from benchmarks.kit.schedule import waiting, work
from tests.support import ROOT

JOBS = jobs([Path("cifar10_speedrun.py")])


class Machine:
    """A bare one for each call. A job takes its estimate, unless `seconds` names it."""

    def __init__(self, out, seconds=None):
        self.out, self.seconds, self.now, self.calls = out, seconds or {}, 0, []
        Results(rehearsal=False).save(out)

    def call(self):
        self.calls.append([])
        self.unprepared, results, started = dict(SECONDS_TO_PREPARE), Results.load(self.out), self.now
        work(waiting(JOBS, results), results, self.out, CALL_SECONDS, self.run, lambda: self.now)
        assert self.now - started < 600
        return Results.load(self.out)

    def run(self, job, limit):
        self.calls[-1].append(job.name)
        needed = self.seconds.get(job.name, job.seconds + self.unprepared.pop(job.data, 0))
        self.now += min(needed, limit)
        return Outcome(DONE if needed <= limit else CUT_SHORT)


def test_the_kit_takes_three_calls_and_about_25_minutes_with_the_targets_first(tmp_path):
    machine = Machine(tmp_path)
    results = [machine.call() for _ in range(3)][-1]
    assert not waiting(JOBS, results) and 23 <= machine.now / 60 <= 26
    assert machine.calls[:2] == [
        ["tests", "photos/streamed", "photos/synthetic", "photos/fp32"],
        ["record/speedrun_record", "record/cifar10_speedrun"],
    ]
    assert machine.calls[2][:3] == ["photos/resident", "features/halftone", "finetune/halftone"]


def test_a_job_that_the_calls_end_cut_short_is_the_next_calls_first(tmp_path):
    machine = Machine(tmp_path, {"photos/fp32": 200})
    assert machine.call().state("photos/fp32") == CUT_SHORT
    assert machine.call().state("photos/fp32") == DONE and machine.calls[1][0] == "photos/fp32"


@pytest.mark.parametrize("name", ["tests", "photos/synthetic", "record/speedrun_record"])
def test_a_job_that_hangs_never_counts_as_run_and_keeps_no_other_from_running(tmp_path, name):
    machine = Machine(tmp_path, {name: 10**6})
    results = [machine.call() for _ in range(5)][-1]
    assert [job.name for job in waiting(JOBS, results)] == [name]


def test_a_call_that_is_killed_keeps_what_was_finished(tmp_path):
    def run(job, limit):
        if job.name == "photos/synthetic":
            raise KeyboardInterrupt
        return Outcome(FAILED if job.name == "tests" else DONE)

    with pytest.raises(KeyboardInterrupt):
        work(JOBS, Results(rehearsal=False), tmp_path, CALL_SECONDS, run)
    results = Results.load(tmp_path)
    assert [own.state for own in results.outcomes.values()] == [FAILED, DONE, CUT_SHORT]
    assert waiting(JOBS, results) == JOBS[2:]


def test_the_command_goes_on_from_results_that_are_handed_back(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(kit, "check_machine", lambda _: None)
    monkeypatch.setattr(kit, "run_job", lambda _, job, limit: started.append(job.name) or Outcome(FAILED))
    first, second = ["--out", str(tmp_path / "first")], ["--out", str(tmp_path / "second")]
    kit.main([*first, "--seconds", "1"])
    kit.main([*second, "--seconds", "1", "--resume", str(tmp_path / "first/results.json")])
    kit.main([*second, "--seconds", "1", "--resume", str(tmp_path / "first")])
    kit.main([*second, "tests", "features"])
    expected = [
        "tests",
        "photos/streamed",
        "photos/synthetic",
        "tests",
        "features/halftone",
        "features/plain",
    ]
    assert started == expected and list(Results.load(tmp_path / "first").outcomes) == ["tests"]
    assert sorted(path.name for path in (tmp_path / "second").iterdir()) == ["results.json", "results.md"]

    (tmp_path / "newer.json").write_text(json.dumps({"format_version": 2}))
    for arguments, cause in (
        (["--resume", str(tmp_path / "lost.json")], "lost.json holds no results"),
        (["--resume", str(tmp_path / "first/results.md")], "results.md holds no results"),
        (["--resume", str(tmp_path / "newer.json")], "another version"),
        (["--rehearse"], "cannot be mixed"),
    ):
        with pytest.raises(SystemExit, match=cause):
            kit.main([*second, *arguments])
    assert started == expected


def test_a_machine_that_cannot_run_the_jobs_is_refused_before_any_counts_as_run(tmp_path, monkeypatch):
    monkeypatch.setattr(kit, "UNPACKED", tmp_path / "unpacked")
    for name in ("sheets", "wheels"):
        (tmp_path / name).mkdir()
    (wheel := tmp_path / "wheels/pydantic_core-2.0-cp27-cp27-linux_x86_64.whl").touch()
    arguments = ["--kit", str(tmp_path), "--out", str(tmp_path / "out")]
    with pytest.raises(SystemExit, match="for another Python: pack the kit with --python 3"):
        kit.main(arguments)
    with zipfile.ZipFile(wheel.rename(wheel.with_name("torch-0-py3-none-any.whl")), "w") as archive:
        archive.writestr("torch.py", "raise OSError('libcudart is missing')")
    with pytest.raises(SystemExit, match=r"(?s)libcudart is missing.*No job was started"):
        kit.main(arguments)
    assert not (tmp_path / "out").exists()


def test_the_runner_needs_only_the_standard_library():
    """It unpacks the wheels that the jobs need."""
    subprocess.run([sys.executable, "-S", "-E", "-c", "import benchmarks.kit.__main__"], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ("pass", DONE),
        ("raise RuntimeError('CUDA out of memory. Tried to allocate 2 GiB')", OUT_OF_MEMORY),
        ("print('a smaller batch, since it ran out of memory'); 1 / 0", FAILED),
        ("import os; os.kill(os.getpid(), 9)", FAILED),
        ("import time; time.sleep(600)", CUT_SHORT),
    ],
)
def test_however_a_job_ends_none_of_its_processes_stays_on_the_card(ending, state):
    code = (
        "import subprocess; from benchmarks.race import report\n"
        f"report(child=subprocess.Popen(['sleep', '600']).pid)\n{ending}"
    )
    outcome = run_process(
        [sys.executable, "-c", code], ROOT, dict(os.environ), 3 if "sleep" in ending else 60
    )
    assert outcome.state == state
    children = [psutil.Process(pid) for pid in outcome.values("child") if psutil.pid_exists(pid)]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 1)[1])


def speeds(*values, card="H100", path="compiled, captured, streamed"):
    windows = [{"images_per_s": value, "peak_mb": 100} for value in values]
    return Outcome(DONE, figures=[{"cold_seconds": 9, "path": path}, {}, *windows, {"card": card}])


def runs(seconds, top1):
    return Outcome(DONE, figures=[{"seconds": seconds, "top1": top1}, {"card": "H100"}])


def measured(**changes):
    outcomes = {
        "photos/streamed": speeds(100, 4000, 4100),
        "photos/synthetic": speeds(5000, path="compiled, captured, synthetic"),
        "photos/fp32": speeds(1000),
        "photos/plain": speeds(2000),
        "photos/expert": speeds(3200),
        "record/speedrun_record": runs(0.75, 0.939),
        "record/cifar10_speedrun": runs(1.0, 0.94),
    }
    return Results(False, outcomes | changes)


def line_of(name, results):
    return next(line for line in report_text(JOBS, results).splitlines() if line.startswith(f"| {name} |"))


def test_the_targets_stand_beside_what_was_measured():
    assert [row[1:] for row in target_rows(measured())] == [
        ["at least 0.9×", "0.80×", "missed"],
        ["at least 3×", "4.00×", "met"],
        ["at most 0.8×", "0.75×, with top-1 93.90% against 94.00%", "met"],
    ]
    assert target_rows(measured(**{"record/speedrun_record": runs(0.75, 0.93)}))[2][3] == "missed"
    assert target_rows(measured(**{"record/speedrun_record": runs(0.85, 0.95)}))[2][3] == "missed"
    assert {row[2] for row in target_rows(Results(False))} == {"not measured"}


@pytest.mark.parametrize("state", [OUT_OF_MEMORY, FAILED, CUT_SHORT])
def test_a_peer_that_did_not_finish_is_named_in_place_of_the_ratio(state):
    assert "| 4,000 (100–4,100) | 1.25× |" in line_of("photos/streamed", measured())
    results = measured(**{"photos/expert": Outcome(state)})
    assert f"| not measured (photos/expert: {state}) |" in line_of("photos/streamed", results)
    assert line_of("photos/expert", results).startswith(f"| photos/expert | {state} |")


def test_a_baseline_that_could_not_be_compiled_meets_no_target():
    slow = speeds(4000, path="captured, synthetic; the step could not be compiled, so it runs uncompiled")
    assert target_rows(measured(**{"photos/synthetic": slow}))[0][2] == "not measured"


def test_no_ratio_joins_two_cards():
    rows = target_rows(measured(**{"photos/fp32": speeds(1000, card="H200")}))
    assert rows[1][2] == "not measured" and "different cards" in str(rows[1][3])
