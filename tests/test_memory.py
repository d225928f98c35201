"""The CPU backend's extra memory, as the growth of a fresh process's peak resident size."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from support import in_fresh_process

import gemmsmith as gs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SLACK = 16 * 10**6
VIEWS = {"dense": lambda b: b, "transposed": lambda b: b.mT, "row-padded": lambda b: b[:, 5:]}


def status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def extra_bytes(shape_a, shape_b, view="dense"):
    a = gs.Quantized(np.full(shape_a, 3, np.uint8), 0.5, 1)
    b = gs.Quantized(VIEWS[view](np.full(shape_b, 2, np.int8)), 0.5, 1)
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    out = np.full(shape, 99, np.int8)
    plan = gs.Plan(a, b, requantize=gs.Requantize(a.shape[-1] / 10, 0, "int8"))
    before = status_bytes("VmRSS")
    plan(a, b, out=out)
    extra = status_bytes("VmHWM") - before
    assert np.all(out == 5)
    return extra


@pytest.mark.parametrize(
    "shapes",
    [
        ((4096, 64), (64, 4096)),
        ((64, 8192), (8192, 4096)),
        ((8192, 4096), (4096, 64)),
        ((40, 500_000), (500_000, 40)),
        ((64, 1, 16, 1024), (2, 1024, 512)),
        ((400_000, 3, 3), (400_000, 3, 3)),
    ],
    ids=["large result", "large B", "large A", "deep", "broadcast", "tiny matrices"],
)
def test_cpu_extra_memory_is_within_the_operands_and_16_mb(shapes):
    assert in_fresh_process(extra_bytes, *shapes) <= sum(map(np.prod, shapes)) + SLACK


def test_many_threads_stay_within_the_bound(monkeypatch):
    monkeypatch.setenv("GEMMSMITH_NUM_THREADS", "32")
    assert in_fresh_process(extra_bytes, (2048, 1024), (1024, 1024)) <= SLACK


@pytest.mark.parametrize("view", VIEWS)
def test_cpu_reads_weights_in_place(view):
    assert in_fresh_process(extra_bytes, (1, 8192), (8192, 8192), view) <= SLACK
