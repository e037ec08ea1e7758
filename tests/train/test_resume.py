import os
import signal

import psutil
import pytest

from halftone.train.interrupts import Interrupted
from tests.support import (
    STATEFUL,
    checkpoint_steps,
    prepare,
    run,
    small,
    stage,
    start,
    train,
    training_record,
    wait_for,
    weights_bytes,
    write_params,
)

LONG = {"recipes.tiny": STATEFUL, "precision": "fp16", "epochs": 60, "runtime.checkpoint_seconds": 0}


def results(folder):
    record = training_record(folder)
    history = [row.model_dump(exclude={"seconds"}) for row in record.history]
    return weights_bytes(folder), history, record.loss_scales, record.kept_epoch


def in_pieces(params, name="tiny", pieces=(1, 3, 3, 4)):
    for steps in pieces:
        with pytest.raises(Interrupted):
            train(params, name, stop_after=steps)
    return train(params, name)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16", "fp16"])
@pytest.mark.parametrize("resident_mb", [0, 100])
def test_a_resumed_run_is_byte_identical(project, capsys, precision, resident_mb):
    params = small({"recipes.tiny": STATEFUL, "precision": precision})
    unbroken = results(train(params))
    params["runtime"]["resident_mb"] = resident_mb
    assert results(in_pieces(params, pieces=(1, 3, 3, 6, 4))) == unbroken
    assert "from its checkpoint at step 4 of 24, in epoch 1" in capsys.readouterr().out
    assert not checkpoint_steps(project)


def test_streamed_photos_resume_across_a_resizing_phase(photo_project):
    params = small({"recipes.tiny": STATEFUL, "precision": "bf16", "batch_size": 6})
    assert results(train(params)) == results(in_pieces(params))


def test_muon_and_whitening_resume(project):
    params = small({"batch_size": 20, "width": 0.1})
    assert results(train(params, "speedrun")) == results(in_pieces(params, "speedrun", (3, 13)))


@pytest.mark.parametrize("change", ["parameter", "data", "code"])
def test_a_changed_run_never_resumes_a_stale_checkpoint(project, capsys, change):
    params = small({"recipes.tiny": STATEFUL})
    with pytest.raises(Interrupted):
        train(params, stop_after=3)
    if change == "parameter":
        params["recipes"]["tiny"]["optimizer"]["lr"] = 0.02
    elif change == "data":
        prepare(project, small({"data.split_seed": 1}))
    else:
        with (project / "custom/nets.py").open("a") as code:
            code.write("EDITED = True\n")
    train(params)
    assert "Resuming" not in capsys.readouterr().out


@pytest.mark.parametrize("damage", ["truncated", "one bit", "empty"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(project, capsys, damage):
    params = small({"runtime.checkpoint_seconds": 0})
    unbroken = results(train(params))
    with pytest.raises(Interrupted):
        train(params, stop_after=5)
    (newest,) = project.glob(".work/runs/*/checkpoints/step-*5.safetensors")
    content = newest.read_bytes()
    flipped = content[:-999] + bytes([content[-999] ^ 1]) + content[-998:]
    newest.write_bytes({"truncated": content[:-100], "one bit": flipped, "empty": b""}[damage])
    assert results(train(params)) == unbroken
    shown = capsys.readouterr().out
    assert "is damaged" in shown and "at step 4 of" in shown


def freeze_while_writing(project, process):
    def writing():
        return list(project.glob(".work/runs/*/checkpoints/.*partial"))

    while True:
        wait_for(writing, process, pause=0)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        if writing():
            return
        process.send_signal(signal.SIGCONT)


@pytest.mark.slow
def test_signals_kills_and_a_full_disk_lose_nothing(project):
    write_params(project, small(LONG))
    run(project, *stage("train", "tiny"))
    unbroken = results((project / "models/tiny").rename(project / "unbroken"))

    reached = 0
    for ending, code in (
        ("interrupt", 130),
        ("kill", -9),
        ("mid-write", -9),
        ("disk", 1),
        ("terminate", 143),
    ):
        process = start(project, *stage("train", "tiny"))
        wait_for(lambda past=reached + 12: max(checkpoint_steps(project), default=0) >= past, process)
        if ending == "mid-write":
            freeze_while_writing(project, process)
        if ending == "disk":
            psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (8000, 8000))
        else:
            numbers = {"interrupt": signal.SIGINT, "terminate": signal.SIGTERM}
            process.send_signal(numbers.get(ending, signal.SIGKILL))
        assert process.wait(120) == code, process.log.read_text()
        shown = process.log.read_text()
        assert "Traceback" not in shown and (code < 0 or "continues from" in shown)
        assert not reached or f"checkpoint at step {reached} of" in shown
        reached = max(checkpoint_steps(project))

    run(project, *stage("train", "tiny"))
    assert results(project / "models/tiny") == unbroken


@pytest.mark.slow
def test_two_identical_runs_at_once_take_turns(project):
    write_params(project, small({**LONG, "epochs": 15}))
    first = start(project, *stage("train", "tiny"))
    wait_for(lambda: checkpoint_steps(project), first)
    first.send_signal(signal.SIGSTOP)
    second = start(project, *stage("train", "tiny"))
    wait_for(lambda: "Waiting for an identical run" in second.log.read_text(), second)
    first.send_signal(signal.SIGCONT)
    assert (first.wait(120), second.wait(120)) == (0, 0)
    together = results(project / "models/tiny")
    assert together == results(train(small({**LONG, "epochs": 15})))
