"""Nothing wraps: sums past int32 are right, or an error where the result is int32."""

import numpy as np
import pytest
from support import check, every_pairing, every_rounding, operands, quantized_operands

import gemmsmith as gs

INT32 = np.iinfo(np.int32)


def all_255(m, k, n):
    return np.full((m, k), 255, np.uint8), np.full((k, n), 255, np.uint8)


def assert_overflows(a, b, device, **keywords):
    out = np.full((a.shape[0], b.shape[1]), 99, np.int32)
    with pytest.raises(OverflowError, match=r"out_dtype=.int64."):
        gs.matmul(a, b, out_dtype="int32", out=out, device=device, **keywords)
    assert np.all(out == 99)


@pytest.mark.parametrize("m", [1, 35])
def test_int32_holds_33025_terms_but_not_33026(device, m):
    assert np.all(check(*all_255(m, 33025, 19), device) == 33025 * 255**2)
    assert_overflows(*all_255(m, 33026, 19), device)
    assert np.all(check(*all_255(m, 33026, 19), device, out_dtype="int64") == 33026 * 255**2)


@every_pairing
def test_sums_past_uint32(device, dtypes):
    k = 270_001
    value_a, value_b = (255 if dtype == "uint8" else -128 for dtype in dtypes)
    a, b = np.full((18, k), value_a, dtypes[0]), np.full((k, 19), value_b, dtypes[1])
    assert np.all(check(a, b, device, out_dtype="int64") == k * value_a * value_b)


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "packed"])
@pytest.mark.parametrize("m", [1, 35])
def test_a_deep_result_that_fits_is_int32(device, m, packed):
    check(*quantized_operands(m, 70_001, 19), device, out_dtype="int32", packed=packed)


def test_raw_sums_overflow_but_zero_points_cancel_them(device):
    a, b = (gs.Quantized(x, 1.0, 254) for x in all_255(35, 70_001, 19))
    assert np.all(check(a, b, device, out_dtype="int32") == 70_001)


def test_row_and_column_sums_past_int32(device):
    a, b = (gs.Quantized(x, 1.0, -1024) for x in all_255(2, 8_500_000, 2))
    assert np.all(check(a, b, device, out_dtype="int64") == 8_500_000 * 1279**2)


def test_one_element_out_of_range_is_enough(device):
    a, b = operands(35, 70_001, 19)
    a[34], b[:, 18] = 255, -128
    assert_overflows(a, b, device)


def test_deep_float_result(device):
    assert np.all(check(*all_255(35, 70_001, 19), device, out_dtype="float32") > 2**32)


@every_rounding
def test_deep_requantized_result(device, rounding):
    a, b = all_255(35, 70_001, 19)
    a[:, :50_000] -= 7 * np.arange(35, dtype=np.uint8)[:, None]
    result = check(a, b, device, requantize=gs.Requantize(2.1e7, 3, "uint8", rounding))
    assert len(np.unique(result.data)) == 35


@pytest.mark.parametrize(("zero_a", "zero_b"), [(-1024, -1024), (-1024, 1024), (1024, 1024)])
def test_distant_zero_points_overflow_at_small_k(device, zero_a, zero_b):
    def pair(k):
        a, b = operands(35, k, 19)
        return gs.Quantized(a, 0.01, zero_a), gs.Quantized(b, 0.01, zero_b)

    check(*pair(1000), device, out_dtype="int32")
    assert_overflows(*pair(3000), device)
    check(*pair(3000), device, out_dtype="int64")
    check(*pair(3000), device)


@pytest.mark.parametrize(("limit", "sign"), [(INT32.max, 1), (INT32.min, -1)], ids=["max", "min"])
def test_a_bias_at_the_edge_of_int32(device, limit, sign):
    a, b = np.ones((35, 5), np.uint8), np.full((5, 19), sign, np.int8)
    bias = np.full(19, limit - 5 * sign, np.int32)
    assert np.all(check(a, b, device, bias=bias) == limit)

    bias[-1] += sign
    assert_overflows(a, b, device, bias=bias)
    assert check(a, b, device, bias=bias, out_dtype="int64")[0, -1] == limit + sign
    assert np.all(check(a, b, device, bias=bias, out_dtype="float32") == sign * 2.0**31)
    assert np.all(check(a, b, device, bias=bias, requantize=gs.Requantize(2.0**25, 0, "int8")).data == 64 * sign)


def test_a_bias_on_the_device_is_not_assumed_small(device):
    a, b = all_255(35, 5, 19)
    bias = gs.to_device(np.full(19, INT32.max, np.int32), device)
    a, b = gs.to_device(a, device), gs.to_device(b, device)
    with pytest.raises(OverflowError, match="int64"):
        gs.matmul(a, b, bias=bias)
    check(a, b, device, bias=bias, out_dtype="float32")
    check(a, b, device, bias=bias, requantize=gs.Requantize(2.0**25, 0, "int8"))


@pytest.mark.filterwarnings("ignore:Setting the dtype:DeprecationWarning")
def test_data_that_changes_its_dtype_in_place_is_refused():
    data = np.full((1, 40_000), -1, np.int8)
    a = gs.Quantized(data, 1.0)
    data.dtype = np.uint8
    with pytest.raises(ValueError, match="has become uint8"):
        gs.matmul(a, np.full((40_000, 1), 255, np.uint8), out_dtype="int64")
