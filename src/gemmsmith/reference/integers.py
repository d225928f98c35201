"""8-bit products and quantizers, bit for bit.

The exception is an activation other than a clamp, which is rounded from float64. `activated` bounds that.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .activations import Array, activate, clamp_limits
from .roundings import as_float32, round_half_away, shift_half_away, shift_half_up
from .stages import is_stage, staged

# A rounded value this large saturates an 8-bit result, whatever its zero point.
_SATURATED = 2**20


def matmul(
    a: Any,
    b: Any,
    *,
    bias: ArrayLike | None = None,
    activation: Any = None,
    out_dtype: DTypeLike | None = None,
    requantize: Any = None,
) -> Array:
    """The product of two 8-bit operands; with ``requantize``, the data of the quantized result."""
    centred_a, scale_a = centred(a)
    centred_b, scale_b = centred(b)
    # Each term is below 2**21, so float64 sums are exact, in any order, until K reaches 2**32.
    acc = np.asarray(np.matmul(centred_a, centred_b)).astype(np.int64)
    # A 1-D operand's axis is missing from the result, so the other's scale loses it too.
    if centred_b.ndim == 1:
        scale_b = scale_b.reshape(())
        scale_a = scale_a[..., 0] if scale_a.ndim else scale_a
    if centred_a.ndim == 1:
        scale_a = scale_a.reshape(())
        scale_b = scale_b[..., 0, :] if scale_b.ndim > 1 else scale_b
    if out_dtype is None and not (hasattr(a, "scale") or hasattr(b, "scale")):
        out_dtype = np.int32
    return _result(acc, scale_a, scale_b, bias, activation, out_dtype, requantize)


def finish(
    acc: ArrayLike,
    *,
    scale: ArrayLike = 1.0,
    bias: ArrayLike | None = None,
    activation: Any = None,
    out_dtype: DTypeLike | None = None,
    requantize: Any = None,
) -> Array:
    """What ``matmul`` does after summing, applied to integer accumulators."""
    return _result(np.asarray(acc, np.int64), _scale(scale), _scale(1), bias, activation, out_dtype, requantize)


@np.errstate(all="ignore")
def dequantize(q: Any) -> Array:
    """``scale * (data - zero_point)`` in float32."""
    values, scale = centred(q)
    return np.asarray(values.astype(np.float32) * scale)


@np.errstate(all="ignore")
def quantize(
    x: ArrayLike,
    dtype: DTypeLike = "uint8",
    *,
    per: str = "tensor",
    symmetric: bool = False,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike | None = None,
) -> tuple[Array, Array, Array]:
    """The data, float32 scale and int32 zero point of ``x``; the last two broadcast against the first."""
    real = np.asarray(x, np.float32)
    least = np.iinfo(np.dtype(dtype).name).min
    default_zero = least + 128 if symmetric else 0
    if scale is not None:
        step = _along(_scale(scale), per, real.ndim)
        zero = _along(np.asarray(default_zero if zero_point is None else zero_point), per, real.ndim)
    elif symmetric:
        low, high = _range(real, per)
        step = _dynamic_scale(np.maximum(-low, high) / np.float32(127))
        zero = np.full(step.shape, default_zero)
    else:
        low, high = _range(real, per)
        levels = np.float32(255)
        step = _dynamic_scale(np.where(np.isinf(high - low), high / levels - low / levels, (high - low) / levels))
        zero = np.rint(np.clip(np.nan_to_num(-low / step), 0, 255)) + least
    zero = np.asarray(zero).astype(np.int32)
    return _store(np.rint(real / step), zero, dtype), step, zero


def _scale(scale: ArrayLike) -> Array:
    """A float32 scale, NaN wherever it is not positive and finite."""
    values = np.asarray(scale, np.float32)
    return np.where(np.isfinite(values) & (values > 0), values, np.float32("nan"))


def centred(operand: Any) -> tuple[Array, Array]:
    """An operand's data less its zero point, in float64, and its scale."""
    if not hasattr(operand, "scale"):
        return np.asarray(operand, np.float64), _scale(1)
    return np.asarray(operand.data, np.float64) - np.asarray(operand.zero_point), _scale(operand.scale)


def _along(parameter: Array, per: str, rank: int) -> Array:
    """Give a 1-D parameter the data's rank."""
    if parameter.ndim != 1 or rank == 1:
        return parameter
    return parameter.reshape((1,) * (rank - 2) + ((-1, 1) if per == "row" else (1, -1)))


def _range(real: Array, per: str) -> tuple[Array, Array]:
    """The least and greatest value that share a scale, widened to hold zero."""
    if per == "tensor":
        return np.asarray(real.min(initial=0)), np.asarray(real.max(initial=0))
    if per == "column" and real.ndim == 1:
        return np.minimum(real, 0), np.maximum(real, 0)
    axis = -1 if per == "row" else -2
    return real.min(axis, keepdims=True, initial=0), real.max(axis, keepdims=True, initial=0)


def _dynamic_scale(step: Array) -> Array:
    return _scale(np.where(step == 0, np.float32(1), step))


@np.errstate(all="ignore")
def _result(
    acc: Array,
    scale_a: Array,
    scale_b: Array,
    bias: ArrayLike | None,
    activation: Any,
    out_dtype: DTypeLike | None,
    requantize: Any,
) -> Array:
    shape = acc.shape
    # Arithmetic on 0-d arrays yields scalars, which cannot be indexed or hold Python integers.
    acc = np.atleast_1d(acc)
    float_bias = None
    if bias is not None and np.asarray(bias).dtype.kind in "iu":
        acc = _add_exactly(acc, np.asarray(bias, np.int64))
    elif bias is not None:
        float_bias = np.asarray(bias, np.float32)
    limits = clamp_limits(activation)
    dtype = np.dtype(np.float32 if out_dtype is None else out_dtype)

    if is_stage(requantize):
        result = staged(acc, requantize)
    elif requantize is not None and float_bias is None and limits is not None:
        result = _requantized(acc, scale_a, scale_b, limits, requantize)
    elif requantize is not None:
        real = _real(acc, scale_a * scale_b, float_bias, activation)
        result = _store(np.rint(real / _scale(requantize.scale)), requantize.zero_point, requantize.dtype)
    elif dtype.kind == "i":
        result = _narrowed(acc, dtype)
    else:
        result = _real(acc, scale_a * scale_b, float_bias, activation).astype(dtype)
    return result.reshape(shape)


def _add_exactly(acc: Array, bias: Array) -> Array:
    """The sum in int64, or in Python integers if that would wrap."""
    total: Array = acc + bias
    if np.any((total < acc) != (bias < 0)):
        total = acc.astype(object) + bias.astype(object)
    return total


def _narrowed(acc: Array, dtype: np.dtype[Any]) -> Array:
    bounds = np.iinfo(dtype)
    if np.any((acc < bounds.min) | (acc > bounds.max)):
        raise OverflowError(f"the result does not fit in {dtype}")
    return acc.astype(dtype)


def _real(acc: Array, scale: Array, bias: Array | None, activation: Any) -> Array:
    real = as_float32(acc) * scale
    if bias is not None:
        real = real + bias
    if activation is None or activation == "identity":
        return real
    return activate(real, activation).astype(np.float32) + np.float32(0)  # every zero becomes positive


def _store(rounded: Array, zero_point: ArrayLike, dtype: DTypeLike) -> Array:
    """``clamp(rounded + zero_point)``, with NaN counted as zero."""
    bounds = np.iinfo(np.dtype(dtype).name)
    shifted = np.nan_to_num(np.asarray(rounded, np.float64)) + np.asarray(zero_point)
    return np.asarray(np.clip(shifted, bounds.min, bounds.max)).astype(dtype)


def _requantized(acc: Array, scale_a: Array, scale_b: Array, limits: Array, requantize: Any) -> Array:
    scale_y, zero = _scale(requantize.scale), int(requantize.zero_point)
    m32 = (scale_a * scale_b) / scale_y
    m64 = scale_a.astype(np.float64) * scale_b.astype(np.float64) / scale_y.astype(np.float64)
    rounded = _rounded(acc, m32, m64, requantize.rounding)
    # An infinite multiplier takes a zero accumulator to zero, not to NaN.
    rounded = np.where(acc == 0, 0, rounded)

    if requantize.rounding in ("onnxruntime", "onnx-reference"):
        low, high = np.rint(limits / scale_y + np.float32(zero)).astype(np.float64) - zero
    else:
        low, high = round_half_away((limits / scale_y).astype(np.float64))
    # A NaN scale gives the zero point even where the clamp excludes it.
    return _store(np.where(np.isnan(m64), 0, np.clip(rounded, low, high)), zero, requantize.dtype)


def _rounded(acc: Array, m32: Array, m64: Array, rounding: str) -> Array:
    """``acc`` times the multiplier, as a whole number in float64."""
    match rounding:
        case "onnxruntime":
            return np.asarray(np.rint(as_float32(acc) * m32), np.float64)
        case "onnx-reference":
            return np.asarray(np.rint(acc.astype(np.float64) * m32.astype(np.float64)))
        case "acl":
            return _fixed_point(acc, m32, shift_half_away)
        case "litert-bmm":
            return _fixed_point(acc, m64, shift_half_away)
        case "litert-fc":
            return _fixed_point(acc, m64, shift_half_up)
        case "litert-fc-reference":
            return round_half_away(acc.astype(np.float64) * m64)
    raise ValueError(f"unknown rounding {rounding!r}")


def _fixed_point(acc: Array, multiplier: Array, shift_right: Callable[[Array, Array], Array]) -> Array:
    # Any multiplier from _SATURATED up has the same effect, infinity included. The caller deals with NaN.
    fraction, exponent = np.frexp(np.fmin(np.asarray(multiplier, np.float64), _SATURATED))
    q = round_half_away(fraction * 2**31).astype(np.int64)
    carry = (q == 2**31).astype(np.int64)
    acc, q, power = np.broadcast_arrays(acc, q >> carry, exponent + carry)
    left, right = np.maximum(power, 0), np.maximum(-power, 0)

    bound = 2**32 >> left
    fits_int64 = (-bound < acc) & (acc < bound) & (right < 63)
    rounded = np.empty(acc.shape, np.float64)
    for chosen, integer in ((fits_int64, np.dtype(np.int64)), (~fits_int64, np.dtype(object))):
        value, factor, up, down = (part[chosen].astype(integer) for part in (acc, q, left, right))
        t = ((value << up) * factor + 2**30) >> 31
        rounded[chosen] = np.clip(shift_right(t, down), -_SATURATED, _SATURATED)
    return rounded
