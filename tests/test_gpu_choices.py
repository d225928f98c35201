"""The choice of kernels for GPUs that are described, and need not be present."""

import re
from dataclasses import replace

import numpy as np
import pytest

import gemmsmith as gs
from gemmsmith.dtypes import FLOAT16, FLOAT32, INT8, INT32, INT64, UINT8
from gemmsmith.epilogue.output import Epilogue
from gemmsmith.kernels.gpu.heuristics import Gpu, choose
from gemmsmith.kernels.gpu.schedule import Schedule
from gemmsmith.kernels.gpu.target import MMA_SYNC, OPENCL, PTX_DOT, Target
from gemmsmith.problem import Access, Product

HOPPER = Gpu(Target(OPENCL, PTX_DOT, MMA_SYNC), 132, 1024, 227 << 10, True, True)
GPUS = {
    "large tensor cores": HOPPER,
    "small tensor cores": replace(HOPPER, units=28, local_bytes=32 << 10),
    "no tensor cores": Gpu(Target(OPENCL), 40, 256, 32 << 10, True, False),
}


def product(m, k, n):
    names = {"a_scale": FLOAT32, "a_zero_point": INT32, "b_scale": FLOAT32, "b_zero_point": INT32}
    inputs = tuple(Access(name, dtype, (0, 0, 0), by_value=True) for name, dtype in names.items())
    out, a, b = Access("out", FLOAT32, (0, n, 1)), Access("a", UINT8, (0, k, 1)), Access("b", INT8, (0, 1, k))
    return Product((1,), m, n, k, out, a, b, inputs, Epilogue(INT32, INT32, FLOAT32), False, True, False)


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize(("k", "n"), [(64, 16), (768, 3072), (4096, 4096), (384, 100_000)])
def test_m_meets_a_handful_of_tiles_that_all_fit(name, k, n):
    gpu, problem = GPUS[name], product(1, k, n)
    chosen = {choose(replace(problem, m=m), gpu, True) for m in np.unique(np.geomspace(1, 4096, 150, dtype=int))}
    assert 1 <= len(chosen) <= 5
    assert all(gpu.fits(config, problem) for config in chosen)


@pytest.mark.parametrize("name", GPUS)
def test_the_pieces_of_a_split_k_fit_too(name):
    problem = product(4096, 70_000, 4096)
    problem = replace(problem, out=replace(problem.out, dtype=FLOAT16), epilogue=Epilogue(INT64, INT64, FLOAT16))
    pieces, _ = Schedule(problem, GPUS[name], None, (True, True)).runs
    assert int(re.search(r"memory\[(\d+)\]", pieces.source.text)[1]) <= GPUS[name].local_bytes


def test_tensor_cores_are_used_where_there_are_any():
    for name, gpu in GPUS.items():
        (run,) = Schedule(product(512, 512, 512), gpu, None, (True, True)).runs
        assert ("mma.sync" in run.source.text) == (name != "no tensor cores")
        assert ("__asm__" in run.source.text) == (name != "no tensor cores")


def test_without_fast_local_memory_blocks_stay_in_registers():
    assert isinstance(choose(product(512, 512, 512), replace(HOPPER, has_fast_local_memory=False), True), gs.Blocks)


def test_a_deep_k_with_a_small_result_fills_the_device():
    pieces, _ = Schedule(product(64, 1 << 20, 64), HOPPER, None, (True, True)).runs
    assert pieces.groups >= HOPPER.units
