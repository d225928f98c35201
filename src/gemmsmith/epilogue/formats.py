"""Between storage formats and the types that stages compute in.

The 16-bit floats can be converted with integer operations, so that they need nothing from a device.
"""

import math

from gemmsmith.dtypes import FLOAT16, FLOAT32, INT32, INT64, UINT16, DType, is_bfloat16
from gemmsmith.epilogue.values import Value, Varies, constant, maximum, minimum, named, select

NARROWINGS = ("float16", "bfloat16")
SIGN_BIT = -(1 << 31)
_MAGNITUDE = (1 << 31) - 1
_INFINITY_BITS = 0x7F800000
_HALF_INFINITY_BITS = 0x7C00
_HALF_REBIAS = 127 - 15 << 23
_HALF_DROPPED_BITS = 23 - 10


def storage(dtype: DType) -> DType:
    """The type in which kernels load and store `dtype`."""
    return UINT16 if dtype == FLOAT16 or is_bfloat16(dtype) else dtype


def loaded(name: str, dtype: DType, varies: Varies) -> Value:
    """An input as INT32, INT64 or FLOAT32."""
    value = named(name, storage(dtype), varies)
    if dtype.itemsize >= 4:
        return value
    if is_bfloat16(dtype):
        return (value.to(INT32) << 16).bitcast(FLOAT32)
    return _from_half(value.to(INT32)) if dtype == FLOAT16 else value.to(INT32)


def stored(value: Value, dtype: DType) -> Value:
    """A result in `storage(dtype)`. Floats round to nearest even; integers must fit."""
    return value.to(dtype) if storage(dtype) == dtype else value.rounded_to(dtype.name)


def spelled_out(value: Value) -> Value:
    """One of NARROWINGS in simpler operations, for a device that has no instruction for it."""
    (real,) = value.operands
    if value.operation == "float16":
        return _to_half(real).to(UINT16)
    return select(real.equals(real), _drop_bits(real.bitcast(INT32), 16), 0x7FC0).to(UINT16)


def _drop_bits(bits: Value, count: Value | int) -> Value:
    """Shift right, rounding to nearest even."""
    return (bits + ((constant(1, bits.dtype) << count - 1) - 1) + ((bits >> count) & 1)) >> count


def _from_half(bits: Value) -> Value:
    magnitude = bits & 0x7FFF
    shifted = magnitude << _HALF_DROPPED_BITS
    normal = select(magnitude >= _HALF_INFINITY_BITS, shifted | _INFINITY_BITS, shifted + _HALF_REBIAS)
    subnormal = (magnitude.to(FLOAT32) * 2.0**-24).bitcast(INT32)
    return (select(magnitude < 0x400, subnormal, normal) | ((bits << 16) & SIGN_BIT)).bitcast(FLOAT32)


def _to_half(value: Value) -> Value:
    bits = value.bitcast(INT32)
    magnitude = bits & _MAGNITUDE
    normal = minimum(_drop_bits(magnitude - _HALF_REBIAS, _HALF_DROPPED_BITS), _HALF_INFINITY_BITS)
    # Floats next to 0.5 are spaced as half's subnormals are, so this addition does the rounding.
    subnormal = (magnitude.bitcast(FLOAT32) + 0.5).bitcast(INT32) - 0x3F000000
    finite = select(magnitude.bitcast(FLOAT32) < 2.0**-14, subnormal, normal)
    return select(value.equals(value), finite, 0x7E00) | ((bits >> 16) & 0x8000)


def usable_scale(scale: Value) -> Value:
    """A scale, or NaN if it is not positive and finite. Scales on a device are checked only here."""
    return select((scale > 0) & (scale < math.inf), scale, constant(math.nan, FLOAT32))


def split(value: Value) -> tuple[Value, Value]:
    """The 24-bit mantissa and the exponent of a positive float32, which is `mantissa * 2**(exponent - 24)`."""
    bits = value.bitcast(INT32)
    subnormal = bits < 1 << 23
    bits = select(subnormal, bits.to(FLOAT32).bitcast(INT32), bits)
    mantissa, exponent = (bits & 0x7FFFFF) | 0x800000, (bits >> 23) - 126
    return mantissa.to(INT64), select(subnormal, exponent - 149, exponent).to(INT64)


def long_division(dividend: Value, divisor: Value) -> Value:
    """A correctly rounded float32 quotient for devices that have none. The divisor is positive or NaN."""
    bits = dividend.bitcast(INT32)
    magnitude = (bits & _MAGNITUDE).bitcast(FLOAT32)
    (top, top_exponent), (bottom, bottom_exponent) = split(magnitude), split(divisor)
    quotient = (top << 26) // bottom
    sticky = minimum((top << 26) - quotient * bottom, 1)
    subnormal_drop = bottom_exponent - top_exponent + (26 - 149)
    drop = maximum((quotient >> 26) + 2, subnormal_drop)
    # The mantissa's leading bit carries into the exponent, which also takes care of rounding up.
    result = ((drop - subnormal_drop) << 23) + _drop_bits(quotient | sticky, minimum(drop, 30))
    signed = (minimum(result, _INFINITY_BITS).to(INT32) | (bits & SIGN_BIT)).bitcast(FLOAT32)
    return select((magnitude > 0) & (magnitude < math.inf) & (divisor > 0), signed, dividend * divisor)
