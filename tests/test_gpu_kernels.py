"""Each kernel that OpenCL and CUDA share, forced."""

import numpy as np
import pytest
from support import (
    check,
    every_layout,
    every_pairing,
    on_device,
    operands,
    quantized,
    quantized_operands,
    random_bias,
    requantize_for,
    with_aligned_rows,
)

import gemmsmith as gs
from gemmsmith.kernels.gpu import choosing
from gemmsmith.kernels.gpu.operands import Copy
from gemmsmith.kernels.gpu.tiled import Tiled

SMALL = Tiled(32, 32, 64, 1, 2)
TILES = [SMALL, Tiled(64, 16, 128, 2, 1, stages=3, portable=True)]

# These take minutes to compile for a CPU, and add nothing there.
GPU_TILES = [
    Tiled(256, 128, 128, 4, 2, 3),
    Tiled(128, 128, 64, 2, 2, 4),
    Tiled(128, 64, 128, 2, 2, 3),
    Tiled(64, 128, 128, 2, 2, 3),
    Tiled(64, 64, 256, 2, 2, 3),
    Tiled(16, 32, 256, 1, 2, 4),
    Tiled(16, 16, 64, 1, 1, 2),
    Tiled(128, 64, 64, 4, 2, 2, portable=True),
]


def around(config):
    m, k, n = config.block_m, config.block_k, config.block_n
    return [(m - 1, k - 1, n + 1), (m + 1, k + 1, n - 1), (2 * m + 3, 5 * k + 3, 2 * n + 5), (3, 3, 3)]


def check_tile_edges(device, config, layout):
    stages = {"requantize": requantize_for(config.block_k), "config": config}
    for m, k, n in around(config):
        a, b = quantized_operands(m, k, n, layout=layout, batch=(2,), per=("row", "column"))
        check(a, b, device, bias=random_bias(n), **stages)
        check(with_aligned_rows(a, device), with_aligned_rows(b, device), device, bias=random_bias(n), **stages)
    # Whole tiles leave in aligned chunks, and without zero points in B the sums of A are skipped.
    m, k, n = config.block_m, 2 * config.block_k, 2 * config.block_n
    a, b = quantized_operands(m, k, n, layout=layout, batch=(2,), per=("row", "column"))
    check(a, gs.Quantized(b.data, b.scale, 0 * b.zero_point), device, bias=random_bias(n), **stages)


@every_layout
@pytest.mark.parametrize("config", [gs.Blocks(1, 1, 1), gs.Blocks(3, 2, 3), gs.Blocks(2, 8, 16)], ids=repr)
def test_blocks_at_ragged_edges(gpu_device, config, layout):
    for m, k, n in (2, 2, 2), (7, 17, 9), (37, 23, 51), (5, 64, 300):
        a, b = quantized_operands(m, k, n, layout=layout, batch=(3,))
        check(a, b, gpu_device, bias=random_bias(n), requantize=requantize_for(k), config=config)


@every_layout
@pytest.mark.parametrize("half", [0, 1])
def test_tiles_at_ragged_edges(gpu_device, half, layout):
    fitting = [
        x for x in GPU_TILES if x.stages * (x.block_m + x.block_n + 40) * (x.block_k + 16) <= gpu_device.gpu.local_bytes
    ]
    for config in (TILES + (fitting if gpu_device.is_gpu else []))[half::2]:
        check_tile_edges(gpu_device, config, layout)


@every_pairing
def test_tiles_with_extreme_bytes(gpu_device, dtypes):
    extremes = [np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype) for dtype in dtypes]
    a, b = np.repeat(extremes[0][:, None], 128, 1), np.repeat(extremes[1][:, None], 128, 1).mT
    check(quantized(a), quantized(b), gpu_device, out_dtype="int32", config=SMALL)


@pytest.mark.parametrize("out_dtype", ["float16", "float32"])
def test_tiles_with_any_strides_and_a_matrix_bias(gpu_device, out_dtype):
    a, b = on_device(gpu_device, *operands(2 * 37, 3 * 70, 45))
    out = gs.to_device(np.zeros((45, 37), out_dtype), gpu_device)
    out = out.T if hasattr(out, "T") else out.mT
    bias = random_bias((37, 45), "float32")
    check(a[::-2, ::3], b[::-3], gpu_device, bias=bias, out_dtype=out_dtype, out=out, config=SMALL)


@pytest.mark.parametrize(("k", "out_dtype"), [(13_000, "int32"), (70_001, "int64")])
def test_tiles_split_a_deep_k(gpu_device, k, out_dtype):
    a, b = operands(5, k, 7, layout="NT")
    a[0], b[:, 0] = 255, -128
    check(
        gs.Quantized(a, 1.0),
        quantized(b),
        gpu_device,
        bias=random_bias(7),
        out_dtype=out_dtype,
        config=SMALL,
    )


@pytest.mark.parametrize("layout", ["NT", "TN"])
def test_unaligned_operands_are_copied_when_that_pays(gpu_device, layout, monkeypatch):
    monkeypatch.setattr(choosing, "cycles", lambda problem, gpu, operands, choice: 1e6 * choice.copies.count(Copy.NONE))
    a, b = quantized_operands(261, 75, 259, layout=layout, batch=(2,))
    check(a, gs.Quantized(b.data[0], b.scale, b.zero_point), gpu_device, out_dtype="int32", config=SMALL)


def test_a_view_that_starts_off_a_chunk(gpu_device):
    a, b = on_device(gpu_device, *operands(40, 128, 40, layout="NT"))
    for start in 0, 1, 16, 6:
        check(a[:, start : start + 64], b[16:80], gpu_device, config=SMALL)


def test_a_forced_kernel_with_an_empty_result(gpu_device):
    check(*operands(0, 4, 5), gpu_device, config=SMALL)


def test_configs_that_cannot_run_are_refused(gpu_device):
    with pytest.raises(ValueError, match="local memory"):
        gs.matmul(*operands(4, 4, 4), device=gpu_device, config=Tiled(256, 256, 256, 4, 4, stages=32))
    with pytest.raises(ValueError, match="use 2 to 32"):
        Tiled(stages=10**9)
    with pytest.raises(ValueError, match="m0 is 0"):
        gs.Blocks(0, 1, 1)
    with pytest.raises(ValueError, match="block_k is 48"):
        Tiled(block_k=48)
    with pytest.raises(TypeError, match="not for the CPU"):
        gs.matmul(*operands(4, 4, 4), config=gs.Blocks(2, 2, 2))
