import multiprocessing
import os
import sys
import time
from contextlib import ExitStack
from itertools import combinations

import pytest
import torch

from halftone.core.device import sharing
from halftone.core.device.select import pick_device
from halftone.core.locks import registered
from tests.support import run


@pytest.fixture
def two_cards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("halftone.core.locks.SECONDS_BETWEEN_TRIES", 0.02)
    for name, answer in {
        "is_available": True,
        "current_accelerator": torch.device("cuda"),
        "device_count": 2,
    }.items():
        monkeypatch.setattr(torch.accelerator, name, lambda answer=answer: answer)
    monkeypatch.setattr("halftone.core.device.select.check_kernels_exist", lambda device: None)


def hold_cards(workers, spans, until=None):
    with sharing.machine_share("auto", workers):
        cards, started = {pick_device("auto", rank).index for rank in range(workers)}, time.monotonic()
        if until:
            spans.put(cards)
            time.sleep(until)
        time.sleep(0.4)
        spans.put((cards, started, time.monotonic()))


@pytest.mark.parametrize("workers", [(1, 1, 1), (1, 2, 1, 2)])
def test_no_card_is_ever_shared(two_cards, workers):
    context = multiprocessing.get_context("fork")
    spans = context.Queue()
    runs = [context.Process(target=hold_cards, args=(count, spans)) for count in workers]
    for process in runs:
        process.start()
    held = [spans.get(timeout=60) for _ in runs]
    for process in runs:
        process.join()
    together = [
        (one[0], other[0]) for one, other in combinations(held, 2) if one[1] < other[2] and other[1] < one[2]
    ]
    assert not any(one & other for one, other in together)
    assert sorted(len(cards) for cards, _, _ in held) == sorted(workers) and (together or 2 in workers)


def test_a_killed_run_frees_its_card_and_a_card_is_known_by_its_real_number(two_cards, monkeypatch):
    context = multiprocessing.get_context("fork")
    (holder := context.Process(target=hold_cards, args=(1, spans := context.Queue(), 600))).start()

    def cards_given(workers):
        context.Process(target=hold_cards, args=(workers, given := context.Queue()), daemon=True).start()
        return given.get(timeout=60)[0]

    try:
        assert spans.get(timeout=60) == {0}
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")
        assert cards_given(1) == {0}
    finally:
        holder.kill()
        holder.join()
    assert cards_given(2) == {0, 1}


AT_THE_VERY_END = """
import atexit, fcntl
atexit.register(lambda: fcntl.flock(open(".work/locks/card.lock"), fcntl.LOCK_EX | fcntl.LOCK_NB))
from halftone.core.locks import lock_until_exit
lock_until_exit(["card"], 1, "")
"""


def test_a_claim_outlasts_pythons_own_cleanup(tmp_path):
    assert "BlockingIOError" in run(tmp_path, sys.executable, "-c", AT_THE_VERY_END).stdout


def test_cores_are_shared_as_runs_come_and_go(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sharing, "SECONDS_BETWEEN_COUNTS", 0)
    monkeypatch.setattr(torch, "set_num_threads", (threads := [8]).append)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    with sharing.machine_share("cpu"), registered("cpu"):
        sharing.rebalance()
    assert os.environ["OMP_NUM_THREADS"] and set(threads) == {8}
    monkeypatch.delenv("OMP_NUM_THREADS")
    with sharing.machine_share("cpu"), ExitStack() as others:
        for expected in (4, 2, 2):
            others.enter_context(registered("cpu"))
            sharing.rebalance()
            assert threads[-1] == expected
        others.close()
        sharing.rebalance()
        assert threads[-1] == 8
