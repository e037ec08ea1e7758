import re
import shutil
import signal
import socket
import sys

import psutil
import pytest
import torch
from safetensors.torch import load_file

from halftone.train.interrupts import Interrupted
from tests.support import (
    STATELESS,
    checkpoint_steps,
    have_ended,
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

# 101 images in batches of 9 end in a batch of 2: neither divides between the workers.
UNEVEN = {"recipes.tiny": STATELESS, "batch_size": 9, "recipes.tiny.evaluation.batch_size": 7}


def outcome(folder):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    counts = [(row.train_top1, row.val_top1, row.val_top5) for row in training_record(folder).history]
    return weights, counts


def assert_same_to_rounding(first, second):
    torch.testing.assert_close(first[0], second[0], atol=1e-5, rtol=0)
    assert first[1] == second[1]


def workers_of(process):
    return [
        child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())
    ]


@pytest.mark.slow
def test_two_workers_match_one_and_resume_its_checkpoint(project):
    params = small({**UNEVEN, "recipes.tiny.augment.mixup": 0.4, "recipes.tiny.accumulation": 2})
    alone = outcome(train(params))
    with pytest.raises(Interrupted):
        train(params, stop_after=2)
    params["runtime"]["workers"] = 2
    write_params(project, params)
    shown = run(project, *stage("train", "tiny")).stdout
    assert shown.count("Resuming tiny") == shown.count("epoch 3/3") == 1
    assert training_record(project / "models/tiny").hardware.workers == 2
    assert_same_to_rounding(outcome(project / "models/tiny"), alone)


@pytest.mark.slow
@pytest.mark.long
def test_the_same_weights_get_the_same_counts_with_three_workers(project):
    train(small(UNEVEN)).rename(project / "custom/start")
    # A rate too small to change any weight.
    frozen = {**UNEVEN, "recipes.tiny.init.start_from": "custom/start", "recipes.tiny.optimizer.lr": 1e-30}
    folder = train(small(frozen))
    alone = weights_bytes(folder), outcome(folder)[1]
    write_params(project, small({**frozen, "runtime.workers": 3}))
    run(project, *stage("train", "tiny"))
    assert (weights_bytes(folder), outcome(folder)[1]) == alone


@pytest.mark.slow
def test_the_stage_runs_under_torchrun(project):
    alone = outcome(train(small(UNEVEN)))
    write_params(project, small(UNEVEN))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    run(
        project,
        *torchrun,
        f"--master-port={port}",
        *stage("train", "tiny")[1:],
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert training_record(project / "models/tiny").hardware.workers == 2
    assert_same_to_rounding(outcome(project / "models/tiny"), alone)


@pytest.mark.slow
@pytest.mark.long
def test_two_machines_resume_with_their_ranks_swapped(project, tmp_path):
    changes = {**UNEVEN, "epochs": 8, "recipes.tiny.optimizer.lr": 0.01, "runtime.checkpoint_seconds": 0}
    alone = outcome(train(small(changes)))
    write_params(project, small(changes))
    other = shutil.copytree(project, tmp_path / "other")
    shutil.rmtree(other / "models")

    def launch(*machines):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
        group |= {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "GLOO_SOCKET_IFNAME": "lo"}
        return [
            start(folder, *stage("train", "tiny"), env={**group, "RANK": str(rank)})
            for rank, folder in enumerate(machines)
        ]

    first, second = launch(project, other)
    wait_for(lambda: checkpoint_steps(other), second)
    second.send_signal(signal.SIGUSR1)  # as SLURM does ahead of its time limit
    assert first.wait(120) == second.wait(120) == 128 + signal.SIGUSR1
    shutil.rmtree(project / ".work")
    first, second = launch(other, project)
    assert first.wait(120) == second.wait(120) == 0 and "Resuming" in first.log.read_text()
    assert_same_to_rounding(outcome(other / "models/tiny"), alone)


@pytest.mark.slow
def test_workers_wait_only_for_the_gradients_in_a_step(project):
    network = {"name": "custom", "factory": "custom.nets:noting_collectives"}
    changes = {"recipes.tiny.network": network, "batch_size": 4, "epochs": 2, "runtime.log_every": 1000}
    write_params(project, small({"recipes.tiny": STATELESS, **changes, "runtime.workers": 2}))
    run(project, *stage("train", "tiny"))
    assert training_record(project / "models/tiny").steps == 50
    collectives = (project / "collectives.txt").read_text()
    assert collectives.count("gradients") == 50 and 0 < collectives.count("other") < 10


@pytest.mark.slow
def test_one_workers_failure_ends_all_with_its_cause(project):
    network = {"name": "custom", "factory": "custom.nets:Troubled", "arguments": {"trouble": "rank 1"}}
    write_params(project, small({"recipes.tiny.network": network, "runtime.workers": 2}))
    process = start(project, *stage("train", "tiny"))
    workers = wait_for(lambda: len(found := workers_of(process)) == 2 and found, process, pause=0.1)
    assert process.wait(120) == 1 and have_ended(workers)
    assert re.search(r"worker 1 failed:.*planted failure", process.log.read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["tiny", "speedrun"])
@pytest.mark.long
def test_workers_resume_exactly_and_leave_no_orphans(project, recipe):
    changes = {"runtime.workers": 2, "runtime.checkpoint_seconds": 0, "precision": "fp16", "epochs": 16}
    write_params(project, small({**changes, "batch_size": 16, "width": 0.1}))
    run(project, *stage("train", recipe))
    unbroken = weights_bytes(project / "models" / recipe)
    for ending, code, words in (
        ("worker", 1, "killed by SIGKILL"),
        ("term", 143, "stopped at"),
        ("parent", -9, ""),
    ):
        reached = max(checkpoint_steps(project), default=0)
        process = start(project, *stage("train", recipe))
        wait_for(lambda past=reached + 9: max(checkpoint_steps(project), default=0) > past, process)
        workers = workers_of(process)
        (workers[1] if ending == "worker" else process).send_signal(
            signal.SIGTERM if ending == "term" else signal.SIGKILL
        )
        assert process.wait(120) == code and words in process.log.read_text(), process.log.read_text()
        assert have_ended(workers)
    assert "Resuming" in run(project, *stage("train", recipe)).stdout
    assert weights_bytes(project / "models" / recipe) == unbroken


@pytest.mark.slow
@pytest.mark.long
def test_one_worker_resumes_the_checkpoint_of_two(project):
    # At the usual rate, eight epochs amplify rounding to 1e-3 even on one worker.
    changes = {**UNEVEN, "epochs": 8, "recipes.tiny.optimizer.lr": 0.01, "runtime.checkpoint_seconds": 0}
    params = small(changes)
    alone = outcome(train(params))
    write_params(project, small({**changes, "runtime.workers": 2}))
    process = start(project, *stage("train", "tiny"))
    wait_for(lambda: checkpoint_steps(project), process)
    process.terminate()
    assert process.wait(120) == 143
    folder = train(params)
    assert "Resuming" in (folder / "train.log").read_text()
    assert_same_to_rounding(outcome(folder), alone)
