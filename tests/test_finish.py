"""The epilogue alone. Its roundings are in test_requantize.py."""

import numpy as np
import pytest
from support import assert_same_bits, check, check_finish, operands, random_bias, requantize_for

import gemmsmith as gs
from gemmsmith import reference

STAGES = {
    "int32": {"bias": random_bias(21), "out_dtype": "int32"},
    "float32": {"bias": random_bias(21, "float32"), "activation": "relu", "out_dtype": "float32"},
    "int8": {"bias": random_bias(21), "activation": "relu6", "requantize": requantize_for(90)},
}


@pytest.mark.parametrize("result", STAGES)
def test_split_k_equals_the_fused_product(device, result):
    a, b = operands(19, 90, 21)
    scale = 1.0 if result == "int32" else 1e-4
    acc = check(a[:, :40], b[:40], device) + check(a[:, 40:], b[40:], device)
    fused = check(gs.Quantized(a, scale), b, device, **STAGES[result])
    finished = gs.finish(gs.to_device(acc, device), scale=scale, **STAGES[result])
    assert isinstance(finished, gs.Quantized) == (result == "int8")
    assert_same_bits(finished, fused.data if result == "int8" else fused)


@pytest.mark.parametrize("shape", [(), (1,), (1001,), (0, 5), (5, 0), (17, 1), (2, 3, 1, 4, 33)], ids=str)
def test_any_shape_gives_float32_by_default(device, shape):
    assert check_finish(np.asarray(random_bias(shape)), device).dtype == np.float32


@pytest.mark.parametrize("shape", [(21,), (19, 1), (3, 1, 1), (3, 19, 21)], ids=str)
def test_scale_and_bias_broadcast(device, shape):
    scale = np.random.default_rng(0).uniform(0.01, 1, shape)
    check_finish(random_bias((3, 19, 21), seed=1), device, scale=scale, bias=random_bias(shape))


def test_strided_accumulators(device):
    acc = random_bias((3, 19, 42))
    for view in (acc.mT, acc[::-1, :, ::2], np.broadcast_to(acc[:, :1], acc.shape)):
        check_finish(view, device, scale=0.3)


def test_conversions_between_accumulator_dtypes(device):
    edges = np.int32([-(2**31), 0, 2**31 - 1])
    check_finish(edges, device, bias=np.int32([-1, 0, 1]), out_dtype="int64")
    check_finish(edges + np.int64([-1, 0, 1]), device, bias=np.int32([1, 0, -1]), out_dtype="int32")


@pytest.mark.parametrize("dtypes", [("int32", "int32"), ("int64", "int32"), ("int64", "int64")], ids="-".join)
@pytest.mark.parametrize("sign", [1, -1])
def test_an_integer_result_that_does_not_fit(device, dtypes, sign):
    bounds = np.iinfo(dtypes[1])
    acc = np.array([0, 0, bounds.max if sign > 0 else bounds.min], dtypes[0])
    check_finish(acc, device, bias=np.int32([sign, sign, 0]), out_dtype=dtypes[1])
    with pytest.raises(OverflowError, match="int"):
        gs.finish(gs.to_device(acc, device), bias=np.int32([0, 0, sign]), out_dtype=dtypes[1])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_bias_does_not_wrap_the_accumulator(device, dtype):
    bounds = np.iinfo(dtype)
    acc, bias = np.array([bounds.max, bounds.min], dtype), np.int32([2**31 - 1, -(2**31)])
    check_finish(acc, device, bias=bias)
    check_finish(acc, device, bias=bias, requantize=gs.Requantize(bounds.max / 50, 0, "int8", "litert-fc"))


@pytest.mark.parametrize("rounding", ["litert-bmm", "litert-fc", "litert-fc-reference"])
def test_two_scales_give_the_bits_that_their_float32_product_cannot(device, rounding):
    acc, zero = np.arange(200_000, dtype=np.int32)[None], np.zeros((1, 200_000), np.int8)
    requantize = gs.Requantize(0.7, 0, "uint8", rounding)
    a, b = gs.Quantized(zero[:, :1], 0.0123), gs.Quantized(zero, 0.0457)
    expected = reference.matmul(a, b, bias=acc, requantize=requantize)
    acc = gs.to_device(acc, device)
    assert_same_bits(gs.finish(acc, scale=a.scale, b_scale=b.scale, requantize=requantize), expected)
