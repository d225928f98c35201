"""Each OpenCL kernel, forced. On NVIDIA the tiled one runs on tensor cores unless it is `portable`."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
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
    random_bytes,
    requantize_for,
)

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.kernels.gpu import heuristics
from gemmsmith.opencl import Tiled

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


def with_aligned_rows(x, device):
    """The same matrices on a device, with each row in memory padded to 16 bytes by another value."""
    if x.data.strides[-2] < x.data.strides[-1]:
        return with_aligned_rows(x.mT, device).mT
    width = x.shape[-1]
    padded = np.pad(x.data, [(0, 0), (0, 0), (0, -width % 16)], constant_values=77)
    return gs.Quantized(gs.to_device(padded, device)[..., :width], x.scale, x.zero_point)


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
def test_blocks_at_ragged_edges(opencl_device, config, layout):
    for m, k, n in (2, 2, 2), (7, 17, 9), (37, 23, 51), (5, 64, 300):
        a, b = quantized_operands(m, k, n, layout=layout, batch=(3,))
        check(a, b, opencl_device, bias=random_bias(n), requantize=requantize_for(k), config=config)


@every_layout
@pytest.mark.parametrize("half", [0, 1])
def test_tiles_at_ragged_edges(opencl_device, half, layout):
    fitting = [x for x in GPU_TILES if x.stages * x.stage_bytes <= opencl_device.gpu.local_bytes]
    for config in (TILES + (fitting if opencl_device.is_gpu else []))[half::2]:
        check_tile_edges(opencl_device, config, layout)


@every_pairing
def test_tiles_with_extreme_bytes(opencl_device, dtypes):
    extremes = [np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype) for dtype in dtypes]
    a, b = np.repeat(extremes[0][:, None], 128, 1), np.repeat(extremes[1][:, None], 128, 1).mT
    check(quantized(a), quantized(b), opencl_device, out_dtype="int32", config=SMALL)


@pytest.mark.parametrize("out_dtype", ["float16", "float32"])
def test_tiles_with_any_strides_and_a_matrix_bias(opencl_device, out_dtype):
    a, b = on_device(opencl_device, *operands(2 * 37, 3 * 70, 45))
    out = gs.to_device(np.zeros((45, 37), out_dtype), opencl_device).T
    bias = random_bias((37, 45), "float32")
    check(a[::-2, ::3], b[::-3], opencl_device, bias=bias, out_dtype=out_dtype, out=out, config=SMALL)


@pytest.mark.parametrize(("k", "out_dtype"), [(13_000, "int32"), (70_001, "int64")])
def test_tiles_split_a_deep_k(opencl_device, k, out_dtype):
    a, b = operands(5, k, 7, layout="NT")
    a[0], b[:, 0] = 255, -128
    check(
        gs.Quantized(a, 1.0),
        quantized(b),
        opencl_device,
        bias=random_bias(7),
        out_dtype=out_dtype,
        config=SMALL,
    )


@pytest.mark.parametrize("layout", ["NT", "TN"])
def test_unaligned_operands_are_copied_when_that_pays(opencl_device, layout, monkeypatch):
    monkeypatch.setattr(heuristics, "_ALIGN_FROM_WORK", 0)
    a, b = quantized_operands(261, 75, 259, layout=layout, batch=(2,))
    check(a, gs.Quantized(b.data[0], b.scale, b.zero_point), opencl_device, out_dtype="int32", config=SMALL)


def test_a_view_that_starts_off_a_chunk(opencl_device):
    a, b = on_device(opencl_device, *operands(40, 128, 40, layout="NT"))
    for start in 0, 1, 16, 6:
        check(a[:, start : start + 64], b[16:80], opencl_device, config=SMALL)


def test_configs_that_cannot_run_are_refused(opencl_device):
    with pytest.raises(ValueError, match="local memory"):
        gs.matmul(*operands(4, 4, 4), device=opencl_device, config=Tiled(256, 256, 256, 4, 4, stages=900))
    with pytest.raises(ValueError, match="m0 is 0"):
        gs.Blocks(0, 1, 1)
    with pytest.raises(ValueError, match="block_k is 48"):
        Tiled(block_k=48)
    with pytest.raises(TypeError, match="not for the CPU"):
        gs.matmul(*operands(4, 4, 4), config=gs.Blocks(2, 2, 2))


@pytest.fixture
def limited_device(opencl_device):
    """The same hardware, described as having neither float64 nor a correctly rounded division."""
    queue = cl.CommandQueue(opencl_device.place.context)
    device = gs.device(queue)
    device.gpu = replace(device.gpu, has_float64=False, target=replace(device.gpu.target, rounds_division=False))
    return device


def test_a_device_without_float64_refuses_only_what_needs_it(limited_device):
    a, b = quantized_operands(9, 33, 20, per=("row", "column"))
    for rounding in "onnx-reference", "litert-fc-reference":
        with pytest.raises(gs.DeviceError, match="float64"):
            gs.validate(a, b, requantize=requantize_for(33, rounding=rounding), device=limited_device)
    for rounding in "onnxruntime", "litert-fc":
        check(a, b, limited_device, requantize=requantize_for(33, rounding=rounding))


def test_long_division_rounds_as_hardware_does(limited_device):
    # Random bits reach subnormal, huge and tiny quotients. A dynamic scale is a quotient that can be read whole.
    peaks = random_bytes((50_000, 4)).view(np.float32)
    peaks[:300] = np.arange(300, dtype=np.uint32).view(np.float32)[:, None]
    result = gs.to_numpy(gs.quantize(gs.to_device(peaks, limited_device), "int8", per="row", symmetric=True))
    with np.errstate(all="ignore"):
        data, scale, _ = reference.quantize(peaks, "int8", per="row", symmetric=True)
    np.testing.assert_array_equal(result.scale, scale)
    np.testing.assert_array_equal(result.data, data)
