"""Float results of 8-bit products."""

import ml_dtypes
import numpy as np
import pytest
from support import check, check_finish, operands, quantized_operands, random_bias

import gemmsmith as gs
from gemmsmith.activations import Clamp

every_float = pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])


@every_float
@pytest.mark.parametrize("bias_dtype", [None, "int32", "float32"])
def test_dtypes_and_biases(device, dtype, bias_dtype):
    a, b = quantized_operands(67, 131, 70, per=("row", "column"))
    check(a, b, device, bias=bias_dtype and random_bias(70, bias_dtype), out_dtype=dtype)


def test_the_bias_is_not_added_with_a_fused_multiply_add(device):
    a, b = quantized_operands(67, 131, 70)
    bias = random_bias(70, "float32")
    acc = check(a, b, device, out_dtype="int32")
    fused = np.float32(acc * np.float64(a.scale * b.scale) + bias)
    assert np.mean(check(a, b, device, bias=bias) != fused) > 0.05


@pytest.mark.parametrize(
    ("activation", "low", "high"),
    [("relu", 0, None), ("relu6", 0, 6), (Clamp(-0.7, 1.3), -0.7, 1.3), (Clamp(-np.inf, -2), None, -2)],
    ids=str,
)
def test_activations(device, activation, low, high):
    a, b = quantized_operands(67, 131, 70)
    bias = random_bias(70, "float32")
    plain = check(a, b, device, bias=bias, activation="identity")
    assert np.array_equal(check(a, b, device, bias=bias, activation=activation), plain.clip(low, high))


@pytest.mark.parametrize("bias", [3, 0.25, np.arange(70), np.linspace(-1, 1, 70)], ids=["int", "float", "i8", "f8"])
def test_a_host_bias_in_a_default_dtype_is_converted(device, bias):
    check(*quantized_operands(67, 131, 70), device, bias=bias)


@pytest.mark.parametrize("dtype", [np.float16, np.dtype("float16"), ml_dtypes.bfloat16], ids=str)
def test_dtype_objects(device, dtype):
    a, b = quantized_operands(67, 131, 70, per=("row", "column"))
    assert check(a, b, device, out_dtype=dtype).dtype == dtype


def test_scale_products_that_overflow_or_underflow(device):
    a, b = operands(67, 131, 70)
    a[::6] = 0
    scales = [1e-45, 1e-40, 1e-22, 1e-19, 1.0, 1e19, 3e38]
    a = gs.Quantized(a, np.resize(scales, 67), per="row")
    check(a, gs.Quantized(b, np.resize(scales, 70), per="column"), device)


@every_float
def test_rounding_to_the_result_dtype(device, dtype):
    """Accumulators of 17 bits hold ties for both half formats; the scales reach subnormals and infinity."""
    scales = np.float32([1, 0.1, 2.0**-28, 2.0**-137, 2.0**-149, 2.0**112, 1e38])[:, None]
    acc = np.tile(np.arange(-(2**16), 2**16, dtype=np.int32), (len(scales), 1))
    check_finish(acc, device, scale=scales, out_dtype=dtype)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_large_accumulators_round_once(device, dtype):
    """One past a float32 tie rounds up, unless a detour through float64 or two halves has lost it."""
    shifts = np.arange(np.iinfo(dtype).bits - 25, dtype=dtype)[:, None, None]
    acc = (np.array([[2**24 + 1], [2**24 + 3]], dtype) << shifts) + np.arange(-1, 2, dtype=dtype)
    check_finish(np.stack([acc, -acc]), device)


@every_float
def test_nan_and_infinity_pass_through_an_activation(device, dtype):
    bias = gs.to_device(np.float32([np.nan, np.inf, -np.inf]), device)
    result = check_finish(np.ones((2, 3), np.int32), device, bias=bias, activation="relu", out_dtype=dtype)
    assert np.array_equal(result[0].astype(np.float32), [np.nan, np.inf, 0], equal_nan=True)
