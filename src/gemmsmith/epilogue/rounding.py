"""The six ways to scale an accumulator to an integer, each reproducing a runtime's bits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gemmsmith.dtypes import FLOAT32, FLOAT64, INT32, INT64
from gemmsmith.epilogue.formats import split
from gemmsmith.epilogue.values import Value, clamp, constant, maximum, minimum, select

# Beyond this magnitude every 8-bit result saturates, whatever its zero point.
SATURATED = 1 << 14


@dataclass(frozen=True)
class Scales:
    """The three float32 scales. `usable` is false where one of them is NaN."""

    a: Value
    b: Value
    out: Value

    @property
    def usable(self) -> Value:
        product = self.a * self.b
        return product.equals(product)

    @property
    def m32(self) -> Value:
        # Capped, so that an overflowed multiplier still takes 0 to 0.
        return minimum(select(self.usable, self.a * self.b / self.out, 0), float(np.finfo(np.float32).max))

    @property
    def m64(self) -> Value:
        return select(self.usable, self.a.to(FLOAT64) * self.b.to(FLOAT64) / self.out.to(FLOAT64), 0)


def round_half_even(value: Value) -> Value:
    """To INT32, for magnitudes below 2**22."""
    # Adding this leaves a spacing of 1, so the addition rounds and the low bits hold the integer.
    magic = constant(1.5 * 2 ** np.finfo(value.dtype).nmant, value.dtype)
    bits = INT32 if value.dtype == FLOAT32 else INT64
    return ((value + magic).bitcast(bits) - magic.bitcast(bits)).to(INT32)


def round_half_away(value: Value) -> Value:
    """To INT32, for magnitudes below 2**22."""
    whole = value.to(INT32)
    return whole + ((value - whole.to(value.dtype)) * 2).to(INT32)


def _fixed_m32(scales: Scales) -> tuple[Value, Value]:
    mantissa, exponent = split(scales.m32)
    return mantissa << 7, exponent


def _fixed_m64(scales: Scales) -> tuple[Value, Value]:
    """m64 as `q * 2**(exponent - 31)`, by long division, so that a device needs no float64."""
    (a, a_exponent), (b, b_exponent), (out, out_exponent) = map(split, (scales.a, scales.b, scales.out))
    product, one = a * b, constant(1, INT64)
    doublings = select(product < out << 23, one, 0) - select(product >= out << 24, one, 0)
    dividend = product << doublings + 8  # the quotient now has exactly 32 bits
    quotient = dividend // out
    shortfall = (quotient + 1) * out - dividend
    # Float64 keeps 21 more bits, and so rounds up a quotient within 2**-22 of the next integer.
    q = (quotient + select(shortfall << 22 <= out, one, 0) + 1) >> 1
    carry = q >> 31
    exponent = a_exponent + b_exponent - out_exponent - doublings + carry
    return select(scales.usable, q >> carry, 0), exponent


def high_product(acc: Value, q: Value, exponent: Value, saturated: int = SATURATED, nudge: int = 1 << 30) -> Value:
    """`((acc << max(exponent, 0)) * q + nudge) >> 31`, except that a magnitude beyond `saturated` may be any such.

    With a positive exponent, `q` is 0 or has a magnitude of at least 2**30.
    """
    grows, left = exponent > 0, clamp(exponent, 0, saturated.bit_length())
    if acc.dtype == INT32 and saturated <= SATURATED:  # or one product would leave INT64
        bound = select(grows, constant(saturated, INT64), 1 << 31)
        return ((clamp(acc.to(INT64), -bound, bound) << left) * q + nudge) >> 31
    acc = acc.to(INT64)
    acc = select(grows, clamp(acc, -saturated, saturated) << left, acc)
    return (acc >> 31) * q + (((acc & (1 << 31) - 1) * q + nudge) >> 31)


def _shift_half_up(value: Value, exponent: Value) -> Value:
    """`(value + half) >> max(-exponent, 0)`, in two steps so that nothing overflows."""
    last_bit = clamp(-exponent, 0, 1)
    return ((value >> clamp(-exponent - 1, 0, 63)) + last_bit) >> last_bit


def shift_half_away(value: Value, exponent: Value) -> Value:
    magnitude = _shift_half_up(maximum(value, -value), exponent)
    return select(value < 0, -magnitude, magnitude)


# (accumulator, scales, least and greatest result as INT32) -> INT32
Scaler = Callable[[Value, Scales, Value, Value], Value]


def _in_float(multiplier: Callable[[Scales], Value], to_integer: Callable[[Value], Value]) -> Scaler:
    def scale(acc: Value, scales: Scales, low: Value, high: Value) -> Value:
        factor = multiplier(scales)
        dtype = factor.dtype
        return to_integer(clamp(acc.to(dtype) * factor, low.to(dtype), high.to(dtype)))

    return scale


def _in_fixed_point(
    multiplier: Callable[[Scales], tuple[Value, Value]], shift: Callable[[Value, Value], Value]
) -> Scaler:
    def scale(acc: Value, scales: Scales, low: Value, high: Value) -> Value:
        q, exponent = multiplier(scales)
        scaled = shift(high_product(acc, q, exponent), exponent)
        return clamp(scaled, low.to(INT64), high.to(INT64)).to(INT32)

    return scale


def _bound_as_xnnpack(steps: Value, zero_point: Value) -> Value:
    return round_half_even(steps + zero_point.to(FLOAT32))


def _bound_as_litert(steps: Value, zero_point: Value) -> Value:
    return round_half_away(steps) + zero_point


@dataclass(frozen=True)
class Rounding:
    scale: Scaler
    place_bound: Callable[[Value, Value], Value]  # (an activation's limit / sy, zy) -> its 8-bit value


DEFAULT_ROUNDING = "onnxruntime"
ROUNDINGS = {
    DEFAULT_ROUNDING: Rounding(_in_float(lambda s: s.m32, round_half_even), _bound_as_xnnpack),
    "onnx-reference": Rounding(_in_float(lambda s: s.m32.to(FLOAT64), round_half_even), _bound_as_xnnpack),
    "acl": Rounding(_in_fixed_point(_fixed_m32, shift_half_away), _bound_as_litert),
    "litert-bmm": Rounding(_in_fixed_point(_fixed_m64, shift_half_away), _bound_as_litert),
    "litert-fc": Rounding(_in_fixed_point(_fixed_m64, _shift_half_up), _bound_as_litert),
    "litert-fc-reference": Rounding(_in_float(lambda s: s.m64, round_half_away), _bound_as_litert),
}
