"""Weights packed once, in the device's own layout."""

import numpy as np
import pytest
from support import (
    assert_same_bits,
    check,
    every_pairing,
    on_device,
    operands,
    overwrite,
    quantized,
    quantized_operands,
    random_bias,
    random_bytes,
    requantize_for,
)

import gemmsmith as gs
from gemmsmith import reference


@every_pairing
def test_pairings(device, dtypes):
    for m in (1, 67):
        check(*quantized_operands(m, 131, 70, dtypes=dtypes), device, packed=True, out_dtype="int32")


@pytest.mark.parametrize("layout", ["NN", "NT"])
def test_panel_edges(device, layout):
    sizes = (0, 1, 3, 15, 16, 17, 63, 64, 65, 127, 128, 129, 257)
    for k, n in [(size, 70) for size in sizes] + [(70, size) for size in sizes] + [(1100, 1030)]:
        for m in (1, 67):
            check(*quantized_operands(m, k, n, layout=layout), device, packed=True, out_dtype="int32")


def test_one_packing_serves_any_a(device):
    b = quantized(random_bytes((131, 70), "int8"), "column")
    packed = gs.pack_rhs(b, device=device)
    stages = {"bias": random_bias(70), "requantize": requantize_for(131)}
    shapes = [(m, 131) for m in (0, 1, 2, 5, 6, 7, 16, 17, 129, 600)] + [(131,), (2, 3, 9, 131)]
    for a in (
        *(quantized(random_bytes(shape)) for shape in shapes),
        quantized(random_bytes((67, 131), "int8"), "row"),
        quantized(random_bytes((131, 67))).mT,
    ):
        assert_same_bits(gs.matmul(a, packed, **stages), reference.matmul(a, b, **stages))


def test_plain_weights_still_give_int32(device):
    assert check(*operands(67, 131, 70), device, packed=True).dtype == np.int32


@pytest.mark.parametrize("batch_a", [(), (3,), (2, 1), (4, 2, 3)], ids=str)
def test_batches_of_weights(device, batch_a):
    b = quantized(random_bytes((2, 3, 37, 21), "int8"), "column")
    check(quantized(random_bytes((*batch_a, 19, 37))), b, device, packed=True)


def test_strided_weights(device):
    a, b = operands(19, 37, 42)
    for view in (b[::-1], b[:, ::2], b[:, 3:30], np.broadcast_to(b, (3, 37, 42)), b[:, 5]):
        check(a, view, device, packed=True)


def test_a_packed_operand_is_a_snapshot(device):
    a, b = quantized_operands(19, 37, 21, per=("tensor", "column"))
    expected = reference.matmul(a, b)
    a, b = on_device(device, a, b)
    packed = gs.pack_rhs(b)
    overwrite(b.data, gs.to_device(np.zeros(b.shape, np.int8), device))
    plan = gs.Plan(a, packed)
    for _ in range(2):
        assert_same_bits(plan(a, packed), expected)


def test_a_packed_operand_is_immutable():
    packed = gs.pack_rhs(random_bytes((37, 21), "int8"))
    with pytest.raises(AttributeError):
        packed.data = packed.data.copy()
    with pytest.raises(ValueError, match="read-only"):
        packed.data[...] = 0


def test_a_plan_reads_the_packed_operand_of_each_call(device):
    a, b = quantized_operands(19, 37, 21)
    plan = gs.Plan(a, gs.pack_rhs(b, device=device), device=device)
    for seed in (1, 2):
        _, b = quantized_operands(19, 37, 21, seed=seed)
        assert_same_bits(plan(a, gs.pack_rhs(b, device=device)), reference.matmul(a, b))
    assert_same_bits(plan(a, b), reference.matmul(a, b))


def test_packing_keeps_one_byte_a_weight(device):
    b = random_bytes((1024, 1024), "int8")
    assert b.size <= gs.pack_rhs(b, device=device).data.nbytes <= 1.05 * b.size


def test_a_host_operand_beside_packed_weights_comes_back_to_the_host(device):
    a, b = operands(19, 37, 21)
    result = gs.matmul(a, gs.pack_rhs(b, device=device))
    assert isinstance(result, np.ndarray)
    assert_same_bits(result, reference.matmul(a, b))
