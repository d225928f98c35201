"""Scales and zero points on the host: their forms, and how they reach the result."""

import itertools

import numpy as np
import pytest
from support import (
    assert_same_bits,
    check,
    every_pairing,
    operands,
    quantized,
    quantized_operands,
    random_bytes,
)

import gemmsmith as gs


@pytest.mark.parametrize("per", list(itertools.product(("tensor", "row"), ("tensor", "column"))), ids="-".join)
@pytest.mark.parametrize("m", [1, 67])
def test_per_row_and_per_column(device, per, m):
    check(*quantized_operands(m, 131, 70, per=per, batch=(2,)), device)


def test_scales_and_zero_points_vary_independently(device):
    a, b = quantized_operands(67, 131, 70, per=("row", "column"))
    check(gs.Quantized(a.data, a.scale, 100), gs.Quantized(b.data, 0.01, b.zero_point), device)
    check(gs.Quantized(a.data, 0.01, a.zero_point), gs.Quantized(b.data, b.scale), device)


@pytest.mark.parametrize(
    ("shape_a", "shape_b"),
    [
        ((1, 3, 1, 1), (2, 1, 1, 1)),
        ((2, 1, 9, 1), (1, 3, 1, 7)),
        ((1, 1, 9, 1), (1, 1, 1, 7)),
        ((1,) * 4,) * 2,
    ],
    ids=["per head", "per token", "shared by the batch", "one value"],
)
def test_parameters_along_batch_axes(device, shape_a, shape_b):
    def with_parameters(data, shape):
        counts = random_bytes(shape).astype(np.int32)
        return gs.Quantized(data, (counts + 1) / 1000, counts // 2)

    a, b = operands(9, 20, 7, batch=(2, 3))
    check(with_parameters(a, shape_a), with_parameters(b, shape_b), device)


def test_row_parameters_shared_by_a_batch_with_shared_weights(device):
    a = gs.Quantized(random_bytes((3, 9, 20)), np.linspace(0.1, 1, 9), np.arange(9), per="row")
    check(a, quantized(random_bytes((20, 7), "int8")), device)


@every_pairing
def test_zero_points_up_to_1024(device, dtypes):
    a, b = operands(67, 131, 70, dtypes=dtypes)
    zero_points = (-1024, -129, -1, 0, 127, 255, 256, 1024)
    for zero_a, zero_b in itertools.product(zero_points, repeat=2):
        check(gs.Quantized(a, 1.0, zero_a), gs.Quantized(b, 1.0, zero_b), device, out_dtype="int32")
    a = gs.Quantized(a, 1.0, np.resize(zero_points, 67), per="row")
    check(a, gs.Quantized(b, 1.0, np.resize(zero_points, 70), per="column"), device, out_dtype="int32")


@pytest.mark.parametrize(("per", "size", "shape"), [("row", 4, (1, 4, 1)), ("column", 5, (1, 1, 5))])
def test_vectors_take_the_rank_of_the_data(per, size, shape):
    scale, zero_point = np.linspace(0.1, 1, size), np.arange(size)
    q = gs.Quantized(random_bytes((3, 4, 5)), scale, zero_point, per=per)
    assert q.shape == (3, 4, 5)
    assert_same_bits(q.scale, scale.astype(np.float32).reshape(shape))
    assert_same_bits(q.zero_point, zero_point.astype(np.int32).reshape(shape))


def test_scalars_become_numpy_scalars():
    data = random_bytes((4, 5))
    q = gs.Quantized(data, 0.1)
    assert q.data is data
    assert (type(q.scale), q.scale) == (np.float32, np.float32(0.1))
    assert (type(q.zero_point), q.zero_point) == (np.int32, 0)


def test_host_parameters_are_snapshots(device):
    a, b = quantized_operands(9, 20, 7, per=("row", "column"))
    scale, zero_point = a.scale.copy(), a.zero_point.copy()
    snapshot = gs.Quantized(a.data, scale, zero_point)
    scale *= 2
    zero_point += 1
    assert_same_bits(gs.matmul(snapshot, b, device=device), check(a, b, device))


def test_transposing_swaps_the_parameters_too(device):
    a, weights = (
        quantized(random_bytes((2, 9, 20)), "row"),
        quantized(random_bytes((2, 7, 20), "int8"), "row"),
    )
    b = weights.mT
    assert b.shape == (2, 20, 7)
    assert np.shares_memory(b.data, weights.data)
    assert_same_bits(b.dequantize(), weights.dequantize().mT)
    check(a, b, device)
    check(gs.to_device(a, device), gs.to_device(weights, device).mT, device)


def test_moving_a_quantized_keeps_its_parameters_on_the_host(device):
    q = quantized(random_bytes((9, 20)), "row")
    moved = gs.to_device(q, device)
    back = gs.to_numpy(moved)
    assert isinstance(moved.scale, np.ndarray)
    assert isinstance(moved.zero_point, np.ndarray)
    assert isinstance(back.data, np.ndarray)
    for name in ("data", "scale", "zero_point"):
        assert_same_bits(getattr(back, name), getattr(q, name))
