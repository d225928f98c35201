"""The ways to round that the integer results share."""

import numpy as np

from .activations import Array

_INT64 = np.iinfo(np.int64)


def as_float32(acc: Array) -> Array:
    # Python integers would round twice, by way of float64. An int32 bias carries a sum past int64 by far
    # less than float32 can tell, so clipping changes nothing.
    return np.asarray(np.clip(acc, _INT64.min, _INT64.max)).astype(np.int64).astype(np.float32)


def round_half_away(x: Array) -> Array:
    # floor(abs(x) + 0.5) would take the float just below one half to 1.
    fraction, whole = np.modf(x)
    return np.asarray(whole + np.sign(x) * (np.abs(fraction) >= 0.5))


def shift_half_up(t: Array, shift: Array) -> Array:
    return np.asarray((t + ((1 << shift) >> 1)) >> shift)


def shift_half_away(t: Array, shift: Array) -> Array:
    magnitude = shift_half_up(np.abs(t), shift)
    return np.where(t < 0, -magnitude, magnitude)
