"""Calls from several threads at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import assert_same_bits, check, quantized_operands, random_bias, requantize_for

import gemmsmith as gs
from gemmsmith import reference

THREADS = 4


def together(work):
    """Start `work(index)` in every thread at the same moment, and pass on whatever fails."""
    barrier = threading.Barrier(THREADS)

    def run(index):
        barrier.wait()
        work(index)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(run, range(THREADS)))


def test_threads_compile_and_run_the_same_new_kernel(device):
    def work(seed):
        # No other test has these stages, so the first calls race to compile.
        a, b = quantized_operands(130, 200, 150, dtypes=("int8", "uint8"), layout="TT", seed=seed)
        for _ in range(5):
            check(a, b, device, bias=random_bias((130, 1), seed=seed), activation="relu6", out_dtype="bfloat16")

    together(work)


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "packed"])
@pytest.mark.parametrize("sizes", [(200,) * THREADS, (1, 20, 200, 201)], ids=["one size", "many sizes"])
def test_threads_share_a_plan(device, sizes, packed):
    requantize = requantize_for(300)
    first_a, b = quantized_operands(200, 300, 250)
    weights = gs.pack_rhs(b, device=device) if packed else b
    plan = gs.Plan(first_a, weights, requantize=requantize, device=device)

    def work(index):
        a, _ = quantized_operands(sizes[index], 300, 250, seed=index)
        expected = reference.matmul(a, b, requantize=requantize)
        for result in [plan(a, weights) for _ in range(30)]:
            assert_same_bits(result, expected)

    together(work)
