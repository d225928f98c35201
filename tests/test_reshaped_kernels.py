"""The register-blocked product on operands in ACL's layouts, and on planes."""

from dataclasses import replace

import numpy as np
import pytest
from floats import assert_within, check_floats, float_operands, random_floats, weights
from support import (
    assert_same_bits,
    check,
    operands,
    quantized,
    quantized_operands,
    random_bias,
    random_bytes,
    requantize_for,
)

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.api.matmul import problem_of
from gemmsmith.api.sites import locate
from gemmsmith.arrays.cupy import CUPY
from gemmsmith.arrays.pytorch import CUDA_TENSORS
from gemmsmith.kernels.gpu.blocked.items import product_group
from gemmsmith.kernels.gpu.schedule import Schedule, StartsAligned, choose
from gemmsmith.layout import Layout
from gemmsmith.opencl import Tiled

LHS, RHS = gs.LhsLayout(3, 4, 2, True, False), gs.RhsLayout(4, 4, 3, False, True)
LHS_3D = replace(LHS, as_3d=True)
# ACL's three kernels
KERNELS = {"native": (None, None), "only-rhs": (None, RHS), "reshaped": (LHS_3D, RHS)}


def packed(a, b, lhs, rhs, device):
    return gs.pack_lhs(a, lhs, device) if lhs else a, gs.pack_rhs(b, rhs, device) if rhs else b


def check_packed(a, b, lhs, rhs, device, config=None, **stages):
    result = gs.matmul(*packed(a, b, lhs, rhs, device), config=config, device=device, **stages)
    if isinstance(a, gs.Quantized) or a.itemsize == 1:
        assert_same_bits(result, reference.matmul(a, b, **stages))
    else:
        assert_within(result, reference.float_matmul(a, b, **stages))


@pytest.mark.parametrize("transposes", [(False, True), (True, False), (False, False), (True, True)], ids=str)
def test_any_pairing_of_transposes(device, transposes):
    lhs, rhs = replace(LHS, transpose=transposes[0]), replace(RHS, transpose=transposes[1])
    a, b = quantized_operands(37, 23, 51, batch=(2,), per=("row", "column"))
    check_packed(a, b, lhs, rhs, device, bias=random_bias(51), requantize=requantize_for(23))


@pytest.mark.parametrize("layouts", [(LHS, RHS), (LHS, None), (None, RHS)], ids=["both", "lhs", "rhs"])
def test_edges(device, layouts):
    for m, k, n in (1, 1, 1), (1, 40, 77), (77, 3, 1), (5, 0, 5), (0, 5, 5), (130, 64, 70):
        check_packed(*quantized_operands(m, k, n), *layouts, device, out_dtype="int32")


def test_batches_broadcast(device):
    for batch_a, batch_b in ((3,), ()), ((), (3,)), ((2, 1), (3,)):
        for m in 1, 7:
            a, b = random_bytes((*batch_a, m, 10)), random_bytes((*batch_b, 10, 9), "int8")
            check_packed(a, b, LHS, RHS, device)
    check_packed(random_bytes((10,)), random_bytes((10,), "int8"), LHS, RHS, device)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_floats_and_weight_only(device, dtype):
    a, b = float_operands(37, 23, 51, dtype=dtype)
    check_packed(a, b, LHS, RHS, device, alpha=-0.75, bias=random_floats((51,)), beta=0.5)
    check_packed(a, weights(23, 51), LHS, RHS, device)


def test_padding_does_not_spread_infinities(device):
    a, b = float_operands(7, 6, 9)
    a[2, 5], b[4, 8] = np.inf, -np.inf
    for layouts in (LHS, RHS), (None, RHS):
        check_packed(a, b, *layouts, device)


@pytest.mark.parametrize("k", [3001, 70_001])
def test_pieces_of_k_start_on_blocks(gpu_device, k):
    lhs, rhs = replace(LHS, k0=3), replace(RHS, k0=3)
    a, b = gs.Quantized(np.full((5, k), 255, np.uint8), 1.0, 2), quantized(random_bytes((k, 6)))
    for layouts in (lhs, rhs), (None, rhs):
        check_packed(a, b, *layouts, gpu_device, out_dtype="int64")


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
@pytest.mark.parametrize("transpose", [False, True])
def test_images(opencl_device, dtype, transpose):
    rhs = (
        gs.RhsLayout(3, 8, 2, True, True, image=True) if transpose else gs.RhsLayout(8, 3, 2, False, False, image=True)
    )
    for k in 23, 0:
        make = (
            operands if dtype == "uint8" else lambda *sizes, **keywords: float_operands(*sizes, dtype=dtype, **keywords)
        )
        check_packed(*make(9, k, 51, batch=(2,)), None, rhs, opencl_device)


def test_an_image_has_limits(opencl_device):
    b = np.zeros((4 * opencl_device.place.device.image2d_max_width, 2), np.uint8)
    with pytest.raises(ValueError, match="texels, but the device's largest is"):
        gs.pack_rhs(b, replace(RHS, image=True), opencl_device)


@pytest.mark.parametrize("kernel", KERNELS)
def test_planes_with_gaps_are_one_product_in_place(gpu_device, kernel):
    z = d = 3
    h, k, n, config = 5, 23, 10, gs.Blocks(3, 4, 4)
    host = np.full((z, d, h + 2, k + 1), np.inf, np.float32)
    host[:, :, :h, :k], b = random_floats((z, d, h, k)), random_floats((z, k, n))[:, None]
    whole = gs.to_device(np.full((z, d + 1, h + 3, n + 2), 7, np.float32), gpu_device)
    out, bias = whole[:, :d, 1 : h + 1, :n], random_floats((d, 1, n))
    a, packed_b = packed(gs.to_device(host, gpu_device)[:, :, :h, :k], b, *KERNELS[kernel], gpu_device)
    gs.matmul(a, packed_b, bias=bias, out=out, config=config, device=gpu_device)

    result = gs.to_numpy(whole).copy()
    assert_within(result[:, :d, 1 : h + 1, :n], reference.float_matmul(host[:, :, :h, :k], b, bias=bias))
    result[:, :d, 1 : h + 1, :n] = 7
    assert (result == 7).all()

    problem = problem_of(a, packed_b, bias=bias, out=out, device=gpu_device)
    schedule = Schedule(problem, gpu_device.gpu, config, StartsAligned())
    (run,) = schedule.runs
    assert not schedule.scratch and dict(zip(run.source.fields, run.sizes, strict=True))["m"] == d * h


@pytest.mark.parametrize("kernel", KERNELS)
def test_parameters_may_differ_between_planes(device, kernel):
    rng = np.random.default_rng(0)
    a = gs.Quantized(
        random_bytes((2, 3, 7, 9))[:, :, :5], rng.uniform(1, 2, (2, 3, 1, 1)), rng.integers(0, 9, (3, 1, 1))[None]
    )
    b = quantized(random_bytes((2, 1, 9, 6), "int8"), "column")
    check_packed(a, b, *KERNELS[kernel], device, config=None if device.name == "cpu" else gs.Blocks(3, 4, 4))


def test_planes_that_were_packed_together_share_their_weights(device):
    a, b = operands(5, 9, 6, batch=(3, 3))
    with pytest.raises(ValueError, match=r"pass b\[:, None\]"):
        gs.matmul(gs.pack_lhs(a, LHS_3D, device), b[0])
    check_packed(a[:, :1], b[0], LHS_3D, RHS, device)


@pytest.mark.parametrize("reshape", ["rhs", "both"])
def test_a_config_can_pack_on_each_call(gpu_device, reshape):
    config = gs.Blocks(2, 3, 4, down=3, across=5, reshape=reshape)
    for shapes in ((37, 23), (23, 51)), ((2, 3, 7, 23), (2, 1, 23, 5)), ((7, 23), (2, 23, 5)), ((4, 0), (0, 4)):
        a = gs.to_device(random_bytes(shapes[0]), gpu_device)[..., 1:, :]
        check(gs.Quantized(a, 0.5, 3), quantized(random_bytes(shapes[1], "int8")), gpu_device, config=config)
    check_floats(*float_operands(9, 9000, 7, layout="TT"), gpu_device, config=config)


@pytest.mark.parametrize("layout", ["NN", "TT"])
def test_the_native_kernel_reads_aligned_and_moved_blocks(gpu_device, layout):
    a, b = (gs.to_device(x, gpu_device) for x in operands(32, 48, 32, layout=layout))
    for rows, columns in (slice(None), slice(None)), (slice(30), slice(29)), (slice(1, 29), slice(1, 3)):
        check(a[rows], b[:, columns], gpu_device, config=gs.Blocks(4, 4, 16))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_chosen_layouts_multiply(gpu_device, dtype):
    for m, k, n in (1, 50, 70), (100, 50, 3):
        a, b = operands(m, k, n) if dtype == "uint8" else float_operands(m, k, n)
        check_packed(a, b, *gs.choose_layouts(a, b, gpu_device), gpu_device)


def test_chosen_layouts_agree_with_an_operand_that_is_packed(gpu_device):
    a, b = operands(9, 8, 7)
    left, right = packed(a, b, LHS, RHS, gpu_device)
    lhs, kept = gs.choose_layouts(a, right)
    assert kept == RHS
    check_packed(a, b, lhs, RHS, gpu_device)
    kept, rhs = gs.choose_layouts(left, b)
    assert (kept, rhs.k0) == (LHS, LHS.k0)
    with pytest.raises(ValueError, match="k0=1, which no LhsLayout has"):
        gs.choose_layouts(a, gs.pack_rhs(b, replace(RHS, k0=1, transpose=False), gpu_device))


@pytest.mark.parametrize(("m", "n", "reshape"), [(1 << 32, 1, "both"), (1, 1 << 32, "rhs")])
def test_a_config_cannot_pack_more_lines_than_a_layout_holds(gpu_device, m, n, reshape):
    a, b = (np.broadcast_to(np.uint8(1), shape) for shape in ((m, 2), (2, n)))
    gs.validate(a, b, config=gs.Blocks(4, 4, 2), device=gpu_device)
    with pytest.raises(ValueError, match=r"2\*\*30 lines, not 4294967296"):
        gs.validate(a, b, config=gs.Blocks(4, 4, 2, reshape=reshape), device=gpu_device)


def test_the_library_of_a_packed_a_allocates_the_result(opencl_device, monkeypatch):
    """On CUDA a device allocates from the first kind that it serves, and b may be another library's."""
    served = []
    monkeypatch.setattr(opencl_device, "serving", lambda kinds: served.extend(kinds) or opencl_device)
    a, b = (Layout((2, 2), (2, 1), np.dtype("uint8"), kind, opencl_device.place) for kind in (CUDA_TENSORS, CUPY))
    assert locate(None, {"b": b}, {}, {"a": a}, a.kind).kind is served[0] is CUDA_TENSORS
    assert CUPY in served


def test_a_plan_reads_the_packed_operands_of_each_call(device):
    plan = gs.Plan(*packed(*operands(9, 8, 7), LHS, RHS, device))
    for seed, lhs in (1, LHS), (2, replace(LHS, v0=1, interleave=False)):
        a, b = operands(9, 8, 7, seed=seed)
        assert_same_bits(plan(*packed(a, b, lhs, RHS, device)), reference.matmul(a, b))


@pytest.mark.parametrize(
    ("layouts", "config", "message"),
    [
        ((replace(LHS, k0=2), RHS), None, "pack both with one k0"),
        ((LHS, RHS), gs.Blocks(2, 4, 4), "packed with m0=3"),
        ((None, RHS), gs.Blocks(2, 4, 8), "packed with k0=4"),
        ((None, RHS), gs.Blocks(2, 4, 4, reshape="rhs"), "packed already"),
        ((None, RHS), Tiled(32, 32, 64, 1, 2), "cannot read ACL's layouts"),
        ((None, None), gs.Blocks(2, 2, 2, 1024, 1024), "threads; use fewer"),
    ],
)
def test_refusals(gpu_device, layouts, config, message):
    with pytest.raises(ValueError, match=message):
        gs.validate(*packed(*operands(9, 8, 7), *layouts, gpu_device), config=config, device=gpu_device)


def test_a_group_fits_on_the_stack_of_a_cpu(opencl_device):
    """PoCL would crash at the first of these."""
    a, b = operands(300, 70, 300)
    problem, gpu = problem_of(a, b, device=opencl_device), replace(opencl_device.gpu, has_fast_local_memory=False)
    with pytest.raises(ValueError, match="has 256 threads; use fewer"):
        choose(problem, gpu, gs.Blocks(8, 16, 16, 32, 32), StartsAligned())
    threads = [product_group(gs.Blocks(size, size, size), gpu, 100, 100).threads for size in (16, 24, 32)]
    assert threads == [64, 32, 16]


def test_each_packed_operand_has_its_side():
    a, b = packed(*operands(8, 8, 8), LHS, RHS, None)
    for pair in (a, a), (b, b):
        with pytest.raises(TypeError, match="which prepares only"):
            gs.matmul(*pair)
