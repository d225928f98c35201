"""GEMMLowp's output stages, in unbounded integers."""

from typing import Any

import numpy as np

from .activations import Array
from .roundings import as_float32, round_half_away, shift_half_away


def is_stage(requantize: Any) -> bool:
    return hasattr(requantize, "multiplier")


def staged(acc: Array, stage: Any) -> Array:
    """``acc`` includes the bias, and its last axis is the columns."""
    formula = _FORMULAS[next(each.__name__ for each in type(stage).__mro__ if each.__name__ in _FORMULAS)]
    bounds = np.iinfo(np.dtype(stage.dtype).name)
    saturated = np.clip(formula(acc, stage), bounds.min, bounds.max).astype(np.int64)
    low, high = bounds.min if stage.low is None else stage.low, bounds.max if stage.high is None else stage.high
    return np.asarray(np.clip(saturated, low, high)).astype(stage.dtype)


def _integers(acc: Array, stage: Any) -> list[Array]:
    """The accumulators, multipliers and shifts: as Python integers, unless nothing can leave int64."""
    multiplier, shift = np.asarray(stage.multiplier, np.int64), np.asarray(stage.shift, np.int64)
    reach = max(-int(acc.min(initial=0)), int(acc.max(initial=0))) + abs(stage.offset) + 1
    greatest = reach * (int(np.abs(multiplier).max(initial=0)) + 1) << -int(shift.min(initial=0))
    return [np.atleast_1d(each).astype(np.int64 if greatest < 2**62 else object) for each in (acc, multiplier, shift)]


def _in_integers(acc: Array, stage: Any) -> Array:
    x, multiplier, shift = _integers(acc, stage)
    return np.asarray((x + stage.offset) * multiplier >> shift)


def _in_fixed_point(acc: Array, stage: Any) -> Array:
    x, multiplier, shift = _integers(acc, stage)
    high_half = ((x << np.maximum(-shift, 0)) * multiplier + 2**30) >> 31
    return np.asarray(shift_half_away(high_half, np.maximum(shift, 0)) + stage.offset)


def _in_float(acc: Array, stage: Any) -> Array:
    return round_half_away(as_float32(acc) * np.asarray(stage.multiplier, np.float32) + np.float32(stage.offset))


_FORMULAS = {"QuantizeDown": _in_integers, "QuantizeDownFixedPoint": _in_fixed_point, "QuantizeDownFloat": _in_float}
