"""Loader processes: they change no batch, stay light, and end with their stage."""

import re
import signal

import psutil
import pytest
import torch

from halftone.data.loader import prefetch
from halftone.data.packed import PackedSplit
from tests.data.loader.batches import epoch_of
from tests.support import (
    STATEFUL,
    TINY,
    checkpoint_steps,
    have_ended,
    run,
    small,
    stage,
    start,
    train,
    wait_for,
    weights_bytes,
    write_params,
)


def loaders_of(process):
    # Earlier tests may have left ended children, whose command lines cannot be read.
    children = [child.as_dict(["pid", "cmdline"], ()) for child in psutil.Process(process).children()]
    return [psutil.Process(child["pid"]) for child in children if "core.pool" in " ".join(child["cmdline"])]


def test_batches_do_not_depend_on_the_processes_which_import_no_torch(photo_data, monkeypatch):
    monkeypatch.setattr(prefetch, "TASK_BYTES", (1, 100_000))
    others, prefetcher = set(loaders_of(None)), prefetch.Prefetcher(3)
    for recipe in (TINY, STATEFUL):
        ours = epoch_of(photo_data, recipe, resident_mb=0, prefetcher=prefetcher)
        torch.testing.assert_close(ours, epoch_of(photo_data, recipe), rtol=0, atol=0)
    loaders = set(loaders_of(None)) - others
    assert len(loaders) == 3
    assert not any("libtorch" in part.path for loader in loaders for part in loader.memory_maps())
    prefetcher.close()
    assert not any(loader.is_running() for loader in loaders)


def test_each_validation_view_is_decoded_once_even_where_it_is_not_resident(photo_project, monkeypatch):
    params = small({"recipes.tiny": {**TINY, "augment": {"crop": "resized"}}})
    resident = weights_bytes(folder := train(params)), (folder / "training.json").read_text()
    image, decoded = PackedSplit.image, []
    monkeypatch.setattr(PackedSplit, "image", lambda *given: decoded.append(given) or image(*given))
    params["runtime"]["resident_mb"] = 0
    assert weights_bytes(train(params)) == resident[0]
    losses = [
        re.findall(r'"val_loss": .*', text) for text in (resident[1], (folder / "training.json").read_text())
    ]
    assert len(losses[0]) == 3 and losses[0] == losses[1]
    assert len(decoded) == len(PackedSplit(photo_project / "data/prepared", "val"))


@pytest.mark.slow
def test_a_run_survives_the_death_of_a_loader_or_of_itself_and_leaves_no_orphans(photo_project):
    changes = {"recipes.tiny": STATEFUL, "epochs": 40, "runtime.checkpoint_seconds": 0}
    unbroken = weights_bytes(train(small(changes)))
    write_params(photo_project, small({**changes, "runtime.loader_processes": 2}))
    for victim, code, words in (("loader", 1, "was killed by SIGKILL"), ("stage", -signal.SIGKILL, "")):
        reached = max(checkpoint_steps(photo_project), default=0)
        process = start(photo_project, *stage("train", "tiny"))
        wait_for(lambda past=reached + 3: max(checkpoint_steps(photo_project), default=0) > past, process)
        loaders = loaders_of(process.pid)
        (loaders[0] if victim == "loader" else process).kill()
        assert process.wait(120) == code and len(loaders) == 2 and have_ended(loaders)
        assert words in process.log.read_text() and "Traceback" not in process.log.read_text()
    assert "Resuming" in run(photo_project, *stage("train", "tiny")).stdout
    assert weights_bytes(photo_project / "models/tiny") == unbroken
