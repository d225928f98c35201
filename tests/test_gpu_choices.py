"""The choice of kernels for GPUs that are described, and need not be present."""

from dataclasses import replace

import numpy as np
import pytest
from problems import float_product_of, product_of
from support import every_layout

import gemmsmith as gs
from gemmsmith.kernels.gpu.choice import Portable
from gemmsmith.kernels.gpu.hardware import Gpu, nvidia_rates
from gemmsmith.kernels.gpu.hopper.config import Hopper
from gemmsmith.kernels.gpu.operands import Copy
from gemmsmith.kernels.gpu.schedule import Schedule, StartsAligned, choose
from gemmsmith.kernels.gpu.target import CUDA, OPENCL, Target, nvidia_target

AMPERE = Gpu(
    nvidia_target(CUDA, (8, 0)), 108, 1024, 163 << 10, True, True, multiplies_per_cycle=2048, launch_cycles=1000
)
HOPPER = replace(AMPERE, units=132, local_bytes=227 << 10, has_warpgroups=True, multiplies_per_cycle=4096)
GPUS = {
    "hopper": HOPPER,
    "ampere": AMPERE,
    "small tensor cores": replace(AMPERE, units=28, local_bytes=32 << 10),
    "no tensor cores": Gpu(Target(OPENCL), 40, 256, 32 << 10, True, False),
}
ALIGNED = StartsAligned()


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize(("k", "n"), [(64, 16), (768, 3072), (4096, 4096), (384, 100_000)])
def test_m_meets_few_kernels_and_all_fit(name, k, n):
    gpu, problem = GPUS[name], product_of(2, k, n)
    sizes = np.unique(np.geomspace(2, 4096, 100, dtype=int)).tolist()
    choices = {choose(replace(problem, m=m), gpu, None, ALIGNED).config: m for m in sizes}
    assert 1 <= len(choices) <= (12 if gpu.has_warpgroups else 7)
    for config, m in choices.items():
        for run in Schedule(replace(problem, m=m), gpu, None, ALIGNED).runs:
            assert run.source.local_bytes <= gpu.room(getattr(config, "residents", 1))


def test_where_launches_are_dear_a_short_product_is_not_split():
    problem, dear = float_product_of(49, 1728, 384, ("float32", "float32"), "NN"), replace(AMPERE, launch_cycles=20_000)
    assert len(Schedule(problem, AMPERE, None, ALIGNED).runs) == 2
    assert len(Schedule(problem, dear, None, ALIGNED).runs) == 1
    assert len(Schedule(replace(problem, k=8 * problem.k), dear, None, ALIGNED).runs) == 2


@pytest.mark.parametrize("name", GPUS)
def test_the_pieces_of_a_split_k_fit_too(name):
    pieces, _ = Schedule(product_of(4096, 70_016, 4096, out_dtype="float16"), GPUS[name], None, ALIGNED).runs
    assert 0 < pieces.source.local_bytes <= GPUS[name].local_bytes


@pytest.mark.parametrize(
    ("name", "instruction"), [("hopper", "wgmma"), ("ampere", "mma.sync"), ("no tensor cores", None)]
)
def test_the_best_instruction_is_used(name, instruction):
    (run,) = Schedule(product_of(2048, 2048, 2048), GPUS[name], None, ALIGNED).runs
    assert [each for each in ("wgmma", "mma.sync") if each in run.source.text] == [instruction] * bool(instruction)


@every_layout
def test_hopper_copies_an_aligned_operand_only_if_neither_runs_along_k(layout):
    choice = choose(product_of(4096, 4096, 2048, layout), HOPPER, None, ALIGNED)
    assert isinstance(choice.config, Hopper)
    assert choice.copies == (Copy.NONE, Copy.ALONG_K if layout == "TN" else Copy.NONE)


@every_layout
@pytest.mark.parametrize("name", ["hopper", "ampere"])
def test_odd_weights_are_copied_for_many_rows_and_not_for_few(name, layout):
    few, many = (choose(product_of(m, 4099, 8191, layout), GPUS[name], None, ALIGNED).copies[1] for m in (3, 4001))
    assert few is Copy.NONE
    assert many is not Copy.NONE


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize(
    "dtypes", [("float32",) * 2, ("float16",) * 2, ("bfloat16", "int8"), ("float32", "int8")], ids=str
)
def test_floats_meet_few_kernels_and_all_fit(name, dtypes):
    gpu, problem = GPUS[name], float_product_of(2, 768, 3072, dtypes)
    sizes = np.unique(np.geomspace(2, 4096, 40, dtype=int)).tolist()
    choices = {choose(replace(problem, m=m), gpu, None, ALIGNED).config: m for m in sizes}
    assert 2 <= len(choices) <= 14
    for config, m in choices.items():
        for run in Schedule(replace(problem, m=m), gpu, None, ALIGNED).runs:
            assert run.source.local_bytes <= gpu.room(getattr(config, "residents", 1))


@pytest.mark.parametrize(("capability", "uses_tensor_cores"), [((8, 0), True), ((8, 9), False)])
def test_float32_takes_tensor_cores_only_where_they_are_faster(capability, uses_tensor_cores):
    problem = float_product_of(4096, 4096, 4096, ("float32",) * 2)
    (run,) = Schedule(problem, replace(AMPERE, **nvidia_rates(capability)), None, ALIGNED).runs
    assert ("mma.sync" in run.source.text) == uses_tensor_cores


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_portable_kernels_have_no_ptx(dtype):
    gpu = replace(AMPERE, target=nvidia_target(OPENCL, (8, 0)))
    for m in 1, 4001:
        runs = Schedule(float_product_of(m, 4005, 4003, (dtype,) * 2, activation="gelu"), gpu, Portable(), ALIGNED).runs
        assert not any("asm" in run.source.text for run in runs)


def test_the_room_for_pieces_follows_their_own_layout():
    problem = float_product_of(128, 16384, 128, ("float16",) * 2)
    with pytest.raises(ValueError, match="local memory"):
        choose(replace(problem, k=1 << 17, out=problem.out.transposed()), HOPPER, Hopper(128, 16, 128, 2, 12), ALIGNED)


def test_without_fast_local_memory_blocks_stay_in_registers():
    gpu = replace(AMPERE, has_fast_local_memory=False)
    assert isinstance(choose(product_of(512, 512, 512), gpu, None, ALIGNED).config, gs.Blocks)


@pytest.mark.parametrize("name", GPUS)
def test_a_deep_k_with_a_small_result_fills_the_device(name):
    pieces, _ = Schedule(product_of(64, 1 << 20, 64), GPUS[name], None, ALIGNED).runs
    assert pieces.groups >= GPUS[name].units // 2


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"block_n": 48}, "block_n is 48"),
        ({"block_m": 64}, "64 or 128 rows"),
        ({"block_m": 256, "block_n": 64, "consumers": 1}, "64 or 128 rows"),
        ({"block_m": 256}, "16384 results"),
        ({"multicast": 2, "split": 2}, "two ways"),
        ({"residents": 2}, "registers"),
    ],
)
def test_hopper_configs_that_cannot_exist(fields, complaint):
    with pytest.raises(ValueError, match=complaint):
        Hopper(**fields)


def test_hopper_configs_that_cannot_run():
    with pytest.raises(ValueError, match="local memory"):
        choose(product_of(64, 64, 64), HOPPER, Hopper(stages=5), ALIGNED)
    with pytest.raises(ValueError, match="K of 1 or more"):
        choose(product_of(64, 0, 64), HOPPER, Hopper(), ALIGNED)
