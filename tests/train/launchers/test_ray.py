import os
import re
import secrets
import shutil
import signal
import socket
import sys
import sysconfig
import tempfile
import venv
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from halftone.features.tables import FeatureTable
from tests.support import (
    STATEFUL,
    checkpoint_steps,
    prepare,
    run,
    run_stages,
    small,
    stage,
    start,
    training_record,
    wait_for,
    weights_bytes,
    with_backbone,
    write_params,
)

pytestmark = pytest.mark.slow
# Without the first, Ray swaps 127.0.0.1 for the outward address and listens on every interface.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo"}
LOOPBACK |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
RUN = {"recipes.tiny": STATEFUL, "epochs": 10, "runtime.workers": 2, "runtime.checkpoint_seconds": 0.03}
# The same setting makes `ray start` decline a second node, so the command alone sees it switched on.
RAY_COMMAND = """
import types
from ray.scripts import scripts
scripts.ray_constants = types.SimpleNamespace(**{**vars(scripts.ray_constants), "ENABLE_RAY_CLUSTER": True})
scripts.main()
"""


def files_in(folder):
    return sorted(
        str(path.relative_to(folder)) for path in folder.rglob("*.*") if "__pycache__" not in path.parts
    )


def stop_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@pytest.fixture
def cluster(request, tmp_path):
    """Two nodes, by default of one CPU, whose Python has the libraries but no Halftone."""
    venv.create(tmp_path / "node-python", symlinks=True)
    python = tmp_path / "node-python/bin/python"
    # A path file adds the folder without reading the path files in it, among them Halftone's.
    (site,) = (tmp_path / "node-python").glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert "No module named 'halftone'" in run(tmp_path, python, "-c", "import halftone", check=False).stdout
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"

    with ExitStack() as stack:
        # Short, since Ray's socket paths are limited in length.
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={scratch}"]
        for name, arguments in (("head", head), ("other", [f"--address={address}"])):
            home = tmp_path / name
            home.mkdir()
            # Keeps the head from asking cloud metadata servers where it is.
            (home / "ray_bootstrap_config.yaml").write_text("{}\n")
            node = start(
                home,
                *(
                    python,
                    "-c",
                    RAY_COMMAND,
                    "start",
                    "--block",
                    "--disable-usage-stats",
                    *arguments,
                ),
                f"--num-cpus={getattr(request, 'param', 1)}",
                *("--node-ip-address=127.0.0.1", "--object-store-memory=200000000"),
                env={**LOOPBACK, "HOME": str(home), "XDG_CACHE_HOME": str(home), "PYTHONUNBUFFERED": "1"},
            )
            stack.callback(stop_tree, node)
            wait_for(lambda node=node: "Ray runtime started" in node.log.read_text(), node, pause=0.2)
        yield address


@pytest.mark.long
def test_a_two_node_cluster_survives_a_killed_worker(dvc_project, cluster, tmp_path):
    write_params(dvc_project, small({**RUN, "dataset": "data/sources/sample.yaml"}))
    run(dvc_project, "dvc", "exp", "run", "train@tiny")
    model = dvc_project / "models/tiny"
    local = files_in(model), weights_bytes(model)

    storage = tmp_path / "storage"
    settings = ["runtime.launcher=ray", f"runtime.ray.address='{cluster}'", f"runtime.ray.storage={storage}"]
    arguments = [word for setting in settings for word in ("-S", setting)]
    process = start(dvc_project, "dvc", "exp", "run", *arguments, env={**LOOPBACK, "RAY_DEDUP_LOGS": "0"})

    def announced():
        pattern = r"worker (\d) \(pid (\d+)\) on node (\w+): code in (\S+), data in (\S+)"
        # Nodes on one machine each forward every line.
        return set(re.findall(pattern, process.log.read_text()))

    try:
        wait_for(
            lambda: len(announced()) == 2 and list(storage.glob("*/step-0000000[1-9]*")), process, pause=0.02
        )
        listening = [
            link.laddr.ip
            for link in psutil.net_connections()
            if link.laddr and link.laddr.port == int(cluster.split(":")[1])
        ]
        assert listening and all(host.endswith("127.0.0.1") for host in listening)
        os.kill(int(max(announced())[1]), signal.SIGKILL)
        assert process.wait(600) == 0, process.log.read_text()
    finally:
        stop_tree(process)

    workers = announced()
    assert len(workers) == 4 and len({node for _, _, node, _, _ in workers}) == 2
    assert all("py_modules_files/_ray_pkg_" in code for *_, code, _ in workers)
    assert {Path(data).parents[2] for *_, data in workers} == {tmp_path / "head", tmp_path / "other"}
    assert "Resuming tiny" in (model / "train.log").read_text()
    assert (files_in(model), weights_bytes(model)) == local
    assert (dvc_project / "metrics/summary.json").is_file() and not list(storage.iterdir())


@pytest.mark.parametrize("cluster", [2], indirect=True)
@pytest.mark.long
def test_a_run_shares_a_cluster_with_another_job(project, cluster):
    holder = f"""
import ray, time
ray.init("{cluster}")
ray.get((group := ray.util.placement_group([{{"CPU": 1}}])).ready())
print("holding a core", flush=True)
time.sleep(600)
"""
    other = start(project, sys.executable, "-c", holder, env=LOOPBACK)
    try:
        wait_for(lambda: "holding a core" in other.log.read_text(), other, pause=0.2)
        settings = {"runtime.launcher": "ray", "runtime.ray.address": cluster, "runtime.workers": 2}
        write_params(project, small(settings))
        run(project, *stage("train", "tiny"), env=LOOPBACK)
        write_params(project, small({**settings, "runtime.ray.cores": 3, "seed": 1}))
        refused = run(project, *stage("train", "tiny"), env=LOOPBACK, check=False)
    finally:
        stop_tree(other)
    assert training_record(project / "models/tiny").hardware.workers == 2
    assert refused.returncode == 1 and "room for 0 worker(s) of 3 CPU(s)" in refused.stdout


@pytest.mark.long
def test_embedded_ray_stops_on_a_signal_and_any_launcher_continues(project):
    write_params(project, small(RUN))
    run(project, *stage("train", "tiny"))
    unbroken = weights_bytes(project / "models/tiny")

    write_params(project, small({**RUN, "runtime.launcher": "ray"}))
    process = start(project, *stage("train", "tiny"))
    try:
        wait_for(lambda: list(project.glob(".work/runs/*/ray/*/step-*")), process, pause=0.02)
        started = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        assert process.wait(120) == 143, process.log.read_text()
    finally:
        stop_tree(process)
    assert all(left.status() == psutil.STATUS_ZOMBIE for left in psutil.wait_procs(started, 60)[1])
    assert checkpoint_steps(project)

    write_params(project, small(RUN))
    assert "Resuming" in run(project, *stage("train", "tiny")).stdout
    assert weights_bytes(project / "models/tiny") == unbroken
    assert training_record(project / "models/tiny").hardware.workers == 2


@pytest.mark.long
def test_features_are_computed_on_nodes_that_have_neither_data_nor_backbone(
    tmp_path, cluster, photos, tiny_dinov2
):
    params = with_backbone(tiny_dinov2, photos)
    project = prepare(tmp_path / "project", params).parents[1]
    tables = []
    for changes in ({}, {"runtime.launcher": "ray", "runtime.ray.address": cluster, "runtime.workers": 2}):
        write_params(project, with_backbone(tiny_dinov2, photos, changes))
        run(project, *stage("features"), env=LOOPBACK)
        tables += map(FeatureTable.load, (project / "data/features/tables").iterdir())
        shutil.rmtree(project / "data/features")
        shutil.rmtree(project / ".work/features")
    assert [table.extraction.hardware.workers for table in tables] == [1, 2]
    assert (tables[0].features == tables[1].features).all()


@pytest.mark.long
def test_start_weights_a_backbone_and_a_head_reach_the_nodes(
    tmp_path, monkeypatch, cluster, photos, tiny_dinov2
):
    """The paths are relative to the project, where no worker runs."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_dinov2, "custom/backbone")
    changes = {"variants": ["finetune"], "epochs": 1, "training.lr": 0.001, "runtime.snapshot_every": 1}
    run_stages(
        with_backbone("custom/backbone", photos, changes),
        "download",
        "preprocess",
        "features",
        "train@finetune",
    )
    shutil.copytree("models/finetune/snapshots/epoch-0001", "custom/start")
    changes["recipes.finetune.init.start_from"] = "custom/start"
    run_stages(with_backbone("custom/backbone", photos, changes), "features", "train@finetune")
    local = training_record(tmp_path / "models/finetune")
    shutil.rmtree("models")
    changes |= {"runtime.launcher": "ray", "runtime.ray.address": cluster}
    write_params(tmp_path, with_backbone("custom/backbone", photos, changes))
    run(tmp_path, *stage("train", "finetune"), env=LOOPBACK)
    sent = training_record(tmp_path / "models/finetune")
    assert sent.start == pytest.approx(local.start, abs=1e-5)
    assert sent.history[0].val_loss == pytest.approx(local.history[0].val_loss, abs=1e-4)


def test_a_diverged_run_is_not_retried(project):
    write_params(project, small({"runtime.launcher": "ray", "recipes.tiny.optimizer.lr": 1e30}))
    done = run(project, *stage("train", "tiny"), check=False)
    assert done.returncode == 1 and "error: tiny diverged" in done.stdout
    assert done.stdout.count("worker 0 (pid") == 1


def test_without_ray_the_message_says_how_to_install_it(project):
    write_params(project, small({"runtime.launcher": "ray"}))
    script = "import runpy, sys; sys.modules['ray'] = None; sys.path[0] = sys.argv[1]; sys.argv[:2] = []; "
    script += "runpy.run_path(sys.argv[0], run_name='__main__')"
    train = stage("train", "tiny")[1:]
    done = run(project, sys.executable, "-c", script, train[0].parent, *train, check=False)
    assert done.returncode == 1 and "pip install -e '.[ray]'" in done.stdout
