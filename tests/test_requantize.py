"""The six roundings and the clamps. Most cases go through `finish`, which takes any accumulator cheaply."""

import numpy as np
import pytest
from support import (
    BYTE_DTYPES,
    check,
    check_finish,
    every_rounding,
    quantized_operands,
    random_bias,
    requantize_for,
)
from ties import SCALES, near_ties, tie_operands

import gemmsmith as gs
from gemmsmith.activations import Clamp

FLOAT32 = np.finfo(np.float32)
EXTREME_SCALES = [FLOAT32.smallest_subnormal, 3e-42, FLOAT32.tiny, 1e-20, 1.0, 512.0, 1e20, FLOAT32.max]


def powers_of_two(dtype):
    """Zero, the ends of the dtype, and the neighbours of each power of two and of 1.5 times it."""
    bounds = np.iinfo(dtype)
    near = [base * 2**bits + step for bits in range(64) for base in (-3, -1, 1, 3) for step in (-1, 0, 1)]
    return np.array([value for value in near if bounds.min <= value <= bounds.max], dtype)


def check_grid(acc, scales, device, **stages):
    """Every accumulator with every scale."""
    grid = np.tile(acc, (len(scales), 1))
    return check_finish(grid, device, scale=np.float32(scales)[:, None], **stages)


@every_rounding
def test_products_on_ties(device, rounding):
    for scales in SCALES:
        for zero_point in (0, -1):
            check(
                *tie_operands(scales),
                device,
                requantize=gs.Requantize(scales[2], zero_point, "int8", rounding),
            )


@every_rounding
def test_products_with_row_and_column_scales(device, rounding):
    a, b = quantized_operands(150, 40, 170, per=("row", "column"))
    result = check(a, b, device, bias=random_bias(170), requantize=requantize_for(40, "uint8", rounding))
    assert len(np.unique(result.data)) == 256


@every_rounding
def test_products_with_extreme_scales(device, rounding):
    """Here `sa * sb` overflows or underflows in float32, while the float64 multiplier may be ordinary."""
    a, b = (q.data for q in quantized_operands(150, 40, 170))
    a[::7] = 0
    a = gs.Quantized(a, np.resize(EXTREME_SCALES, 150), per="row")
    b = gs.Quantized(b, np.resize(EXTREME_SCALES, 170), per="column")
    for scale_y in EXTREME_SCALES:
        check(a, b, device, requantize=gs.Requantize(scale_y, 125, "uint8", rounding))


@every_rounding
@pytest.mark.parametrize("dtype", ["int32", "int64"])
class TestAccumulators:
    def test_near_ties_of_random_multipliers(self, device, rounding, dtype):
        smallest = -23 if dtype == "int32" else -54
        scales = np.float32(2 ** np.random.default_rng(0).uniform(smallest, 1, 300))
        for scale_y in (1.0, 0.73):
            acc = np.array([near_ties((scale, 1, scale_y)) for scale in scales], dtype)
            requantize = gs.Requantize(scale_y, -1, "int8", rounding)
            check_finish(acc, device, scale=scales[:, None], requantize=requantize)

    def test_every_power_of_two(self, device, rounding, dtype):
        powers = np.float32(2.0 ** np.arange(-148, 128))
        scales = np.concatenate([powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf)])
        check_grid(powers_of_two(dtype), scales, device, requantize=gs.Requantize(1.0, -1, "int8", rounding))

    def test_huge_and_tiny_multipliers(self, device, rounding, dtype):
        for scale_y in EXTREME_SCALES:
            requantize = gs.Requantize(scale_y, 5, "int8", rounding)
            acc = powers_of_two(dtype)
            assert np.all(check_grid(acc, EXTREME_SCALES, device, requantize=requantize)[:, acc == 0] == 5)


@every_rounding
def test_a_multiplier_that_rounds_up_to_a_power_of_two(device, rounding):
    """(1 + x)(1 - x) is so near to 1 that its 31-bit fraction carries into the exponent."""
    step = 2.0**-23
    for scale_y in (1.0, 2.0, 4.0, 2.0**19):
        a, b = tie_operands((1 + step, 1 - step, scale_y))
        check(a, b, device, requantize=gs.Requantize(scale_y, 0, "int8", rounding))


@every_rounding
def test_saturation_where_32_bit_arithmetic_wraps(device, rounding):
    acc = np.int32([2**24, -(2**24), 0])
    result = check_grid(acc, [512, 256], device, requantize=gs.Requantize(1.0, 0, "int8", rounding))
    assert result.tolist() == [[127, -128, 0]] * 2


@every_rounding
@pytest.mark.parametrize("dtype", BYTE_DTYPES)
def test_output_zero_points(device, rounding, dtype):
    acc = np.arange(-5400, 5400, dtype=np.int32)
    for zero_point in (-1024, -129, -128, 0, 1, 127, 255, 256, 1024):
        result = check_grid(acc, [0.25, 0.3], device, requantize=gs.Requantize(1.0, zero_point, dtype, rounding))
        assert len(np.unique(result)) == 256


@every_rounding
def test_clamp_bounds(device, rounding):
    acc = np.arange(-3000, 3000, dtype=np.int32)
    clamps = [Clamp(-1, 1), Clamp(-5, -3), Clamp(3, 5), Clamp(1, 1), Clamp(-np.inf, 3), Clamp(-1e30, 1e30)]
    # The first scales put bounds half-way between two steps, where the two rules for them differ.
    for scale_y in (2.0, 4.0, 0.4, 12 / 13, 0.07, 1e-3, 1e-38):
        for zero_point in (-1, 4, -200, 200):
            requantize = gs.Requantize(scale_y, zero_point, "int8", rounding)
            for activation in ("identity", "relu", "relu6", *clamps):
                check_grid(acc, [scale_y / 8, scale_y], device, activation=activation, requantize=requantize)


@pytest.mark.parametrize("activation", [None, "relu6", Clamp(-0.7, 1.3)], ids=str)
def test_a_float_bias_quantizes_the_float_result(device, activation):
    a, b = quantized_operands(150, 40, 170)
    stages = {"bias": random_bias(170, "float32"), "activation": activation}
    requantize = requantize_for(40)
    result = check(a, b, device, requantize=requantize, **stages)
    in_two_steps = gs.quantize(
        check(a, b, device, **stages), "int8", scale=requantize.scale, zero_point=requantize.zero_point
    )
    assert np.array_equal(result.data, in_two_steps.data)


def test_a_float_bias_that_is_not_finite(device):
    bias = gs.to_device(np.float32([np.inf, -np.inf, np.nan]), device)
    acc = np.ones((2, 3), np.int32)
    result = check_finish(acc, device, bias=bias, requantize=gs.Requantize(1.0, 5, "int8"))
    assert result[0].tolist() == [127, -128, 5]


def test_the_result_feeds_the_next_product(device):
    a, b = quantized_operands(40, 40, 40)
    requantize = requantize_for(40, "uint8")
    result = check(gs.to_device(a, device), gs.to_device(b, device), device, requantize=requantize)
    assert (result.scale, result.zero_point) == (np.float32(requantize.scale), requantize.zero_point)
    check(result, gs.to_device(b, device), device)


def test_the_default_rounding_is_onnxruntime():
    assert gs.Requantize(1.0, 0, "int8").rounding == "onnxruntime"


def test_an_out_dtype_that_agrees_is_accepted(device):
    check(*quantized_operands(40, 40, 40), device, requantize=requantize_for(40), out_dtype="int8")
