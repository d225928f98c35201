"""A plan holds decisions, never data."""

import copy
import gc
import weakref

import numpy as np
import pytest
from support import (
    assert_same_bits,
    on_device,
    on_host,
    operands,
    overwrite,
    quantized_operands,
    random_bias,
    requantize_for,
)

import gemmsmith as gs
from gemmsmith import reference

STAGES = {"activation": "relu", "requantize": requantize_for(37)}


def check_call(plan, a, b, bias=None, **stages):
    expected = reference.matmul(on_host(a), on_host(b), bias=on_host(bias), **stages)
    assert_same_bits(plan(a, b, bias=bias), expected)


@pytest.mark.parametrize("resident", [False, True], ids=["host", "resident"])
@pytest.mark.parametrize("m", [1, 19])
def test_operands_changed_in_place(device, m, resident):
    def arguments(seed):
        values = (*quantized_operands(m, 37, 21, seed=seed), random_bias(21, seed=seed))
        return on_device(device, *values) if resident else values

    (a, b, bias), (new_a, new_b, new_bias) = arguments(0), arguments(1)
    plan = gs.Plan(a, b, bias=bias, device=device, **STAGES)
    check_call(plan, a, b, bias, **STAGES)
    for old, new in ((a.data, new_a.data), (b.data, new_b.data), (bias, new_bias)):
        overwrite(old, new)
        check_call(plan, a, b, bias, **STAGES)


def test_new_operands_bring_their_own_parameters(device):
    plan = gs.Plan(*operands(19, 37, 21), device=device, **STAGES)
    for seed, per in enumerate([("tensor", "tensor")] * 2 + [("row", "column")] * 2):
        check_call(plan, *quantized_operands(19, 37, 21, per=per, seed=seed), **STAGES)


def test_a_changed_signature_is_planned_again(device):
    a, b = operands(19, 37, 21)
    plan = gs.Plan(a, b, device=device)
    for other in (
        operands(20, 37, 21),
        operands(19, 38, 21),
        operands(19, 37, 21, layout="NT"),
        operands(19, 37, 21, dtypes=("int8", "int8")),
        operands(19, 37, 21, batch=(2,)),
        (a[::-1], b),
        (a[0], b),
        quantized_operands(19, 37, 21),
        (a, b),
    ):
        check_call(plan, *other)


def test_a_changed_bias_is_planned_again(device):
    a, b = quantized_operands(19, 37, 21)
    plan = gs.Plan(a, b, bias=random_bias(21), device=device)
    for bias in (random_bias(21), random_bias(21, "float32"), random_bias((19, 1)), random_bias(42)[::2]):
        check_call(plan, a, b, bias)


def test_overflow_bounds_follow_the_bias_of_each_call(device):
    a, b = operands(19, 37, 21)
    bias = random_bias(21)
    integer, real = (gs.Plan(a, b, bias=bias, out_dtype=dtype, device=device) for dtype in ("int32", "float32"))
    check_call(integer, a, b, bias)
    check_call(real, a, b, bias, out_dtype="float32")
    bias[:] = 2**31 - 1
    check_call(real, a, b, bias, out_dtype="float32")
    with pytest.raises(OverflowError, match="int64"):
        integer(a, b, bias)


def test_overflow_bounds_follow_the_zero_points_of_each_call(device):
    a, b = operands(19, 3000, 21)
    plan = gs.Plan(gs.Quantized(a, 1.0, 1), gs.Quantized(b, 1.0, 1), device=device)
    for zero_point in (1, -1024):
        check_call(plan, gs.Quantized(a, 1.0, zero_point), gs.Quantized(b, 1.0, zero_point))


def test_leaving_out_a_planned_bias(device):
    a, b = operands(19, 37, 21)
    plan = gs.Plan(a, b, bias=random_bias(21), device=device)
    with pytest.raises(ValueError, match="bias"):
        plan(a, b)


def test_each_call_is_checked(device):
    a, b = operands(19, 37, 21)
    out = np.zeros((19, 21), np.int32)
    plan = gs.Plan(a, b, device=device)
    assert plan(a, b, out=out) is out
    assert_same_bits(out, reference.matmul(a, b))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out"):
        plan(a, b, out=out)
    with pytest.raises(ValueError, match="36"):
        plan(a, b[:36])
    check_call(plan, a, b)


def test_overlap_is_looked_for_in_each_call(device):
    a, b = quantized_operands(300, 300, 300, dtypes=("int8", "int8"))
    requantize = requantize_for(300)
    expected = reference.matmul(a, b, requantize=requantize)
    plan = gs.Plan(a, b, requantize=requantize, device=device)
    for out in (np.empty_like(a.data), a.data):
        assert_same_bits(plan(a, b, out=out), expected)


def test_each_result_is_a_new_array(device):
    a, b = on_device(device, *operands(19, 37, 21))
    plan = gs.Plan(a, b)
    first = plan(a, b)
    check_call(plan, *on_device(device, *operands(19, 37, 21, seed=1)))
    assert_same_bits(first, reference.matmul(on_host(a), on_host(b)))


def test_neither_a_plan_nor_matmul_keeps_an_operand_alive(device):
    a, b, bias, out = on_device(device, *operands(19, 37, 21), random_bias(21), np.zeros((19, 21), np.int32))
    plan = gs.Plan(a, b, bias=bias)
    plan(a, b, bias, out)
    gs.matmul(a, b, bias=bias, out=out)
    device.synchronize()
    references = [weakref.ref(array) for array in (a, b, bias, out)]
    del a, b, bias, out
    gc.collect()
    assert [alive() is not None for alive in references] == [False] * 4


@pytest.mark.parametrize("prepare", [gs.Plan, gs.validate])
def test_planning_and_validating_write_nothing(device, prepare):
    out = np.full((19, 21), 99, np.int32)
    prepare(*operands(19, 37, 21), out=out, device=device)
    assert np.all(out == 99)


def test_a_copied_plan_still_suits_its_packed_weights(device):
    a, b = operands(4, 5, 6)
    packed = gs.pack_rhs(b, device=device)
    plan = copy.deepcopy(gs.Plan(a, packed, device=device))
    assert_same_bits(plan(a, copy.copy(packed)), reference.matmul(a, b))
