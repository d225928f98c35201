"""Exact accumulators for every sign pairing, layout and size."""

import itertools

import numpy as np
import pytest
from support import (
    assert_same_bits,
    check,
    every_layout,
    every_pairing,
    on_device,
    operands,
    quantized_operands,
    random_bias,
    requantize_for,
)

import gemmsmith as gs


def around(*sizes):
    return [size + step for size in sizes for step in (-1, 0, 1)]


EDGES = {
    "m": [(m, 70, 70) for m in around(2, 6, 12, 16, 32, 64, 128, 256)],
    "n": [(70, 70, n) for n in around(2, 8, 16, 32, 48, 64, 128, 256)],
    "k": [(70, k, 70) for k in around(2, 4, 8, 16, 32, 64, 96, 128, 256, 512)],
    "all": [(size, size, size) for size in around(2, 16, 64, 128, 256)],
    "few rows": list(itertools.product((1, 2, 5), (1, *around(4, 64)), (1, *around(16, 64)))),
}


@every_pairing
@every_layout
def test_pairings_and_layouts(device, dtypes, layout):
    check(*quantized_operands(67, 131, 70, dtypes=dtypes, layout=layout), device, out_dtype="int32")


@every_pairing
def test_plain_operands_give_int32(device, dtypes):
    a, b = operands(67, 131, 70, dtypes=dtypes)
    assert_same_bits(check(a, b, device), a.astype(np.int32) @ b.astype(np.int32))


@every_layout
@pytest.mark.parametrize("edge", EDGES)
def test_tile_edges(device, edge, layout):
    for m, k, n in EDGES[edge]:
        check(*quantized_operands(m, k, n, layout=layout), device, out_dtype="int32")


@pytest.mark.parametrize("edge", EDGES)
def test_tile_edges_with_every_stage(device, edge):
    for m, k, n in EDGES[edge]:
        a, b = quantized_operands(m, k, n, per=("row", "column"))
        check(a, b, device, bias=random_bias(n), activation="relu6", requantize=requantize_for(k))


@every_layout
def test_operands_larger_than_the_cache_blocks(device, layout):
    for m, k, n in ((530, 1100, 1030), (1, 4099, 2051), (2051, 1027, 1)):
        check(*quantized_operands(m, k, n, layout=layout), device, out_dtype="int32")


@every_layout
def test_batches_of_tiny_matrices(device, layout):
    for count, m, k, n in ((1001, 4, 4, 4), (257, 8, 8, 8), (130, 16, 16, 16), (999, 3, 5, 2), (70, 1, 1, 1)):
        check(*quantized_operands(m, k, n, layout=layout, batch=(count,)), device, out_dtype="int32")


@every_pairing
@pytest.mark.parametrize("m", [1, 67])
def test_extreme_bytes(device, dtypes, m):
    """Neighbouring products of extremes are what saturates a 16-bit pairwise sum."""
    ends = [(np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in dtypes]
    for value_a, value_b in itertools.product(*ends):
        a, b = np.full((m, 131), value_a, dtypes[0]), np.full((131, 70), value_b, dtypes[1])
        assert np.all(check(a, b, device) == 131 * value_a * value_b)
    rng = np.random.default_rng(0)
    check(rng.choice(ends[0], a.shape).astype(a.dtype), rng.choice(ends[1], b.shape).astype(b.dtype), device)


def test_the_sum_that_saturates_elsewhere(device):
    assert check(np.uint8([255, 255]), np.int8([127, 127]), device) == 64770


def test_a_plain_operand_beside_a_quantized_one(device):
    a, b = quantized_operands(67, 131, 70)
    assert check(a.data, b, device).dtype == np.float32
    assert check(a, b.data, device).dtype == np.float32


def test_plain_operands_take_every_result(device):
    a, b = operands(67, 131, 70)
    check(a, b, device, out_dtype="int64")
    check(a, b, device, out_dtype="float32")
    check(a, b, device, requantize=gs.Requantize(2000.0, 3, "int8"))


@every_layout
def test_operands_already_on_the_device(device, layout):
    a, b = on_device(device, *quantized_operands(67, 131, 70, layout=layout))
    assert type(check(a, b, device, out_dtype="int32")) is type(a.data)


def test_operands_are_left_as_they_were(device):
    originals = (*operands(67, 131, 70), random_bias(70))
    a, b, bias = on_device(device, *(x.copy() for x in originals))
    check(a, b, device, bias=bias)
    for used, original in zip((a, b, bias), originals, strict=True):
        assert_same_bits(used, original)
