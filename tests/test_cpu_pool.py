"""The CPU's worker threads, from a process's first product to its exit."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import check, in_fresh_process, operands

import gemmsmith as gs


def test_other_threads_run_during_a_product():
    a, b = operands(2000, 2000, 2000)
    out = np.full((2000, 2000), np.iinfo(np.int32).min, np.int32)
    unwritten, corners = out[0, 0], (slice(None, None, 1999),) * 2
    plan = gs.Plan(a, b, out=out)
    # This thread can see a half-written result only if the other has let go of the GIL.
    for _ in range(20):
        out[corners] = unwritten
        worker = threading.Thread(target=plan, args=(a, b, None, out))
        worker.start()
        seen = set()
        while worker.is_alive():
            seen.add(int((out[corners] == unwritten).sum()))
        if seen - {0, 4}:
            return
    pytest.fail("no product was ever seen under way")


def _check_a_shared_product():
    check(*operands(300, 300, 300), "cpu")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_its_own_workers():
    _check_a_shared_product()
    child = multiprocessing.get_context("fork").Process(target=_check_a_shared_product)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def _workers_after_a_racing_start():
    a, start = np.ones((200, 200), np.uint8), threading.Barrier(8)

    def multiply(_):
        start.wait()
        return all((gs.matmul(a, a) == 200).all() for _ in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(multiply, range(8)))
    return sum(thread.name == "gemmsmith" for thread in threading.enumerate())


def test_threads_that_start_together_share_one_pool(monkeypatch):
    monkeypatch.setenv("GEMMSMITH_NUM_THREADS", "2")
    assert in_fresh_process(_workers_after_a_racing_start) == 1


EXITS_WHILE_MULTIPLYING = """
import threading, time, numpy as np, gemmsmith as gs
a = np.ones((1500, 1500), np.uint8)
gs.matmul(a, a)
threading.Thread(target=lambda: any(gs.matmul(a, a) is None for _ in range(10**9)), daemon=True).start()
time.sleep(0.05)
"""


def test_the_interpreter_can_exit_during_a_product():
    for _ in range(5):
        assert subprocess.run([sys.executable, "-c", EXITS_WHILE_MULTIPLYING], check=False).returncode == 0
