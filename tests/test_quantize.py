"""Floats to bytes and back."""

import numpy as np
import pytest
from support import BYTE_DTYPES, assert_same_bits, check, column_major, quantized, random_bytes
from ties import quantizer_ties

import gemmsmith as gs
from gemmsmith import reference

each_dtype = pytest.mark.parametrize("dtype", BYTE_DTYPES)
every_per = pytest.mark.parametrize("per", ["tensor", "row", "column"])
either_rule = pytest.mark.parametrize("symmetric", [False, True], ids=["asymmetric", "symmetric"])


def normal(*shape):
    return np.random.default_rng(shape).normal(0.5, 2, shape).astype(np.float32)


def check_quantize(x, device, dtype="uint8", **keywords):
    """Compare with the reference, and return the data with a scale and zero point for each element."""
    data, *parameters = reference.quantize(x, dtype, **keywords)
    scale, zero_point = (np.broadcast_to(parameter, x.shape) for parameter in parameters)
    q = gs.to_numpy(gs.quantize(gs.to_device(x, device), dtype, **keywords))
    assert_same_bits(q.data, data)
    assert_same_bits(np.broadcast_to(q.scale, x.shape), scale)
    assert np.array_equal(np.broadcast_to(q.zero_point, x.shape), zero_point)
    return data, scale, zero_point


@each_dtype
@every_per
@either_rule
def test_dynamic(device, dtype, per, symmetric):
    for shape in ((1, 1), (3, 17), (65, 63), (2, 3, 33, 5), (130, 2051), (37,)):
        check_quantize(normal(*shape), device, dtype, per=per, symmetric=symmetric)


@every_per
def test_the_extreme_is_found_wherever_it_lies(device, per):
    for index in (0, 15, 16, 256, 257, 300 * 257 - 2, 300 * 257 - 1):
        x = normal(300, 257)
        x.flat[index], x.flat[index - 1] = 50, -40
        check_quantize(x, device, per=per)


@either_rule
def test_dynamic_ranges_at_the_limits(device, symmetric):
    rows = {
        "zero": [0, -0.0, 0],
        "positive": [3, 4, 5],
        "negative": [-3, -4, -5],
        "tied zero point": [-100.5, 0.5, 154.5],
        "scale underflows": [1e-45, -1e-45, 0],
        "subnormal scale": [1e-42, -3e-43, 2.5e-43],
        "range overflows": [3e38, -2e38, 1e38],
    }
    x = np.float32(list(rows.values()))
    _, scale, _ = check_quantize(x, device, per="row", symmetric=symmetric)
    assert np.all(np.isfinite(scale))
    assert scale[0, 0] == scale[4, 0] == 1
    for row in x:
        check_quantize(row, device, symmetric=symmetric)


@every_per
@either_rule
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_input_that_is_not_finite_makes_its_own_scale_nan(device, per, symmetric, poison):
    for row, column in ((0, 0), (17, 33), (39, 69)):
        x = normal(40, 70)
        x[row, column] = poison
        data, scale, zero_point = check_quantize(x, device, "int8", per=per, symmetric=symmetric)
        poisoned = np.isnan(scale)
        assert poisoned.sum() == {"tensor": 40 * 70, "row": 70, "column": 40}[per]
        assert set(data[poisoned]) == set(zero_point[poisoned]) == {0 if symmetric else -128}


def test_a_nan_scale_shows_in_the_product(device):
    x = normal(9, 20)
    x[4, 7] = np.nan
    a = gs.quantize(gs.to_device(x, device), per="row")
    b = gs.to_device(quantized(random_bytes((20, 7), "int8")), device)
    assert np.isnan(gs.to_numpy(check(a, b, device))).sum(axis=1).tolist() == [0, 0, 0, 0, 7, 0, 0, 0, 0]
    requantize = gs.Requantize(0.1, 5, "int8")
    result = check(a, b, device, activation=gs.activations.Clamp(1, 2), requantize=requantize)
    assert np.all(gs.to_numpy(result).data[4] == 5)


def test_dynamic_int8_is_uint8_less_128(device):
    unsigned, signed = (check_quantize(normal(40, 70), device, dtype) for dtype in ("uint8", "int8"))
    assert np.array_equal(unsigned[0].astype(int) - 128, signed[0])
    assert np.array_equal(unsigned[2] - 128, signed[2])


@each_dtype
def test_given_parameters_on_ties(device, dtype):
    for scale in (0.25, 0.1, 0.0371, 3.0, 1e-41, 1e35):
        for zero_point in (0, 7, -300, 300):
            check_quantize(quantizer_ties(scale), device, dtype, scale=scale, zero_point=zero_point)


def test_given_parameters_saturate_and_take_nan_to_the_zero_point(device):
    x = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -0.0])
    data, _, _ = check_quantize(x, device, scale=0.5, zero_point=7)
    assert data.tolist() == [7, 255, 0, 255, 0, 255, 7]


@pytest.mark.parametrize(("per", "size"), [("row", 19), ("column", 21)])
def test_given_vectors(device, per, size):
    scale, zero_point = np.linspace(0.01, 0.1, size), np.arange(100, 100 + size)
    check_quantize(normal(2, 19, 21), device, per=per, scale=scale, zero_point=zero_point)


@pytest.mark.parametrize(
    ("dtype", "symmetric", "expected"), [("uint8", False, 0), ("uint8", True, 128), ("int8", True, 0)]
)
def test_the_zero_point_when_only_a_scale_is_given(device, dtype, symmetric, expected):
    _, _, zero_point = check_quantize(normal(19, 21), device, dtype, scale=0.05, symmetric=symmetric)
    assert np.all(zero_point == expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_input(device, dtype):
    check_quantize(normal(19, 21).astype(dtype), device)
    every_value = np.arange(2**16, dtype=np.uint16).view(dtype)
    for scale in (0.37, 1e-7):
        check_quantize(every_value, device, scale=scale, zero_point=128)


@every_per
def test_strided_input(device, per):
    x = normal(2, 19, 42)
    for view in (column_major(x), x[::-1, ::-1, ::2], x.astype(x.dtype.newbyteorder())):
        check_quantize(view, device, per=per)


@every_per
def test_empty_input(device, per):
    for shape in ((0, 5), (5, 0)):
        check_quantize(normal(*shape), device, per=per)


@each_dtype
@every_per
def test_dequantize(device, dtype, per):
    data = random_bytes((2, 19, 70), dtype)
    for q in (quantized(data, per), quantized(data.mT, per), gs.Quantized(data, 1e-41, -1024)):
        assert_same_bits(gs.to_device(q, device).dequantize(), reference.dequantize(q))


def test_a_dynamically_quantized_product_is_near_the_float_one(device):
    x, weights = normal(19, 200), normal(200, 21)
    a = gs.quantize(gs.to_device(x, device), per="row")
    b = gs.quantize(gs.to_device(weights, device), "int8", per="column", symmetric=True)
    error = gs.to_numpy(check(a, b, device)) - x @ weights
    assert np.linalg.norm(error) < 0.02 * np.linalg.norm(x @ weights)
