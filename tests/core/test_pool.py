import os
import signal
import sys
import time

import numpy as np
import psutil
import pytest

from halftone.core.errors import HalftoneError
from halftone.core.pool import Pool
from tests.support import ROOT, have_ended, start, wait_for


@pytest.mark.parametrize(("processes", "threads"), [(0, 1), (0, 3), (2, 1)])
def test_results_errors_and_bytes_come_back(processes, threads):
    with Pool(processes, threads=threads) as pool:
        assert list(pool.map(pow, [(n, 2) for n in range(20)])) == [n * n for n in range(20)]
        with pytest.raises(ZeroDivisionError):
            pool.submit(divmod, 1, 0).result()
        assert pool.submit(print, "not a reply").result() is None
        buffer = np.zeros((3, 1_000_000), np.int32)
        pool.fill(buffer[1], np.arange, 0, 1_000_000, 1, np.int32).result()
        assert (buffer[1] == np.arange(1_000_000)).all() and not buffer[::2].any()
        assert (pool.submit(os.getpid).result() == os.getpid()) == (processes == 0)


def test_a_dead_process_is_named_and_a_closed_pool_leaves_none():
    with Pool(2) as pool:
        first, second = (psutil.Process(pool.submit(os.getpid).result()) for _ in range(2))
        first.kill()
        with pytest.raises(HalftoneError, match=f"loader process {first.pid} was killed by SIGKILL"):
            pool.submit(os.getpid).result()
        second.send_signal(signal.SIGTERM)
        assert pool.submit(os.getpid).result() == second.pid
        pool.submit(time.sleep, 600)
    assert not second.is_running()


def test_no_process_outlives_a_killed_parent(tmp_path):
    code = """
import time
from halftone.core.pool import Pool
pool = Pool(2)
list(pool.map(abs, [(1,), (2,)]))
task = pool.submit(time.sleep, 600)
print("started", flush=True)
task.result()
"""
    (tmp_path / "here").mkdir()
    parent = start(tmp_path / "here", sys.executable, "-c", code, env={"PYTHONPATH": str(ROOT / "src")})
    wait_for(lambda: "started" in parent.log.read_text(), parent)
    children = psutil.Process(parent.pid).children()
    parent.kill()
    assert len(children) == 2 and have_ended(children)
