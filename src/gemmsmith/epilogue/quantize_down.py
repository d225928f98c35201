"""GEMMLowp's three output stages, which take raw multipliers and know no scale.

Each reads `out_multiplier`, `out_offset`, and the bounds `out_low` and `out_high`, which lie within the result's dtype.
For the integer ones the factor is `out_multiplier * 2**(out_exponent - 31)`, in the form that `high_product` takes, and
the exponent is at least -31.
"""

from collections.abc import Callable, Mapping

from gemmsmith.dtypes import BYTES, FLOAT32, INT32, INT64, DType
from gemmsmith.epilogue.rounding import SATURATED, high_product, round_half_away, shift_half_away
from gemmsmith.epilogue.values import Value, clamp

# (accumulator, parameters, the result's dtype) -> INT32
OutputStage = Callable[[Value, Mapping[str, Value], DType], Value]

# Leaves room for an offset and for a multiplier of -2**31. No allowed factor gives another result beyond it.
_GREATEST_ACCUMULATOR = (1 << 63) - (1 << 33)


def _with_headroom(acc: Value) -> Value:
    return acc if acc.dtype == INT32 else clamp(acc, -_GREATEST_ACCUMULATOR, _GREATEST_ACCUMULATOR)


def _wide(parameters: Mapping[str, Value], *names: str) -> list[Value]:
    return [parameters[f"out_{name}"].to(INT64) for name in names]


def _saturated(dtype: DType) -> int:
    return SATURATED if dtype in BYTES else 1 << 16


def in_integers(acc: Value, parameters: Mapping[str, Value], dtype: DType) -> Value:
    q, exponent, offset, low, high = _wide(parameters, "multiplier", "exponent", "offset", "low", "high")
    scaled = high_product(_with_headroom(acc).to(INT64) + offset, q, exponent, _saturated(dtype), nudge=0)
    return clamp(scaled, low, high).to(INT32)


def in_fixed_point(acc: Value, parameters: Mapping[str, Value], dtype: DType) -> Value:
    q, exponent, offset, low, high = _wide(parameters, "multiplier", "exponent", "offset", "low", "high")
    scaled = shift_half_away(high_product(_with_headroom(acc), q, exponent, _saturated(dtype)), exponent)
    return clamp(scaled, low - offset, high - offset).to(INT32) + parameters["out_offset"]


def in_float(acc: Value, parameters: Mapping[str, Value], dtype: DType) -> Value:
    offset, low, high = (parameters[name].to(FLOAT32) for name in ("out_offset", "out_low", "out_high"))
    return round_half_away(clamp(acc.to(FLOAT32) * parameters["out_multiplier"] + offset, low, high))
