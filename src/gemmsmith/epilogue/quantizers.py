"""From floats to bytes and back, and the choice of parameters for it."""

import math

from gemmsmith.dtypes import FLOAT32, INT32, DType, limits
from gemmsmith.epilogue.formats import SIGN_BIT, usable_scale
from gemmsmith.epilogue.rounding import round_half_even
from gemmsmith.epilogue.values import Value, clamp, constant, maximum, select


def quantize(real: Value, scale: Value, zero_point: Value, dtype: DType) -> Value:
    """`clamp(rint(real / scale) + zero_point)`. NaN gives the zero point."""
    steps = real / usable_scale(scale)
    low, high = ((limit - zero_point).to(FLOAT32) for limit in limits(dtype))
    return round_half_even(clamp(select(steps.equals(steps), steps, 0), low, high)) + zero_point


def dequantize(data: Value, scale: Value, zero_point: Value) -> Value:
    return (data - zero_point).to(FLOAT32) * usable_scale(scale)


def extents(real: Value) -> tuple[Value, Value]:
    """Integers whose maxima, from 0, are the bits of `-min(x, 0)` and `max(x, 0)`. NaN beats any number."""
    bits = real.bitcast(INT32)
    return bits ^ SIGN_BIT, bits


def dynamic_parameters(below: Value, above: Value, dtype: DType, symmetric: bool) -> tuple[Value, Value]:
    """The scale and zero point that cover the maxima of `extents`."""
    peak = maximum(below, above).bitcast(FLOAT32)
    below, above = below.bitcast(FLOAT32), above.bitcast(FLOAT32)
    span = above + below
    scale = peak / 127 if symmetric else select(span < math.inf, span / 255, above / 255 + below / 255)
    scale = select(peak < math.inf, select(scale > 0, scale, 1), math.nan)
    low = limits(dtype)[0]
    if symmetric:
        return scale, constant(low + 128, INT32)
    return scale, round_half_even(clamp(select(peak < math.inf, below / scale, 0), 0, 255)) + low
