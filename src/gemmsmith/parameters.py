"""The small arrays that feed the epilogue: checked once, snapshotted, and uploaded once to each device."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from gemmsmith.arrays import NUMPY, Array, Signature, find_kind, inspect
from gemmsmith.backend import Device, Native, bits_of
from gemmsmith.dtypes import FLOAT32, INT32, DType, is_float, limits
from gemmsmith.layout import Layout, laid_out

MAX_ZERO_POINT = 1024
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True, eq=False)
class Spec:
    """What a plan depends on in a `Parameters`. Equal ones are shared, so that hashing one costs nothing."""

    layouts: dict[str, Layout]
    nonzero: bool
    data_dtype: DType | None  # of the data that a scale and a zero point were checked for
    has_host_arrays: bool  # other than scalars


@lru_cache(maxsize=4096)
def _spec(names: tuple[str, ...], signatures: tuple[Signature, ...], nonzero: bool, data_dtype: DType | None) -> Spec:
    layouts = {name: Layout.of(each) for name, each in zip(names, signatures, strict=True)}
    return Spec(layouts, nonzero, data_dtype, any(each.shape and each.place is None for each in layouts.values()))


class Parameters:
    """Named arrays that travel together. Host arrays are dense; others are the caller's, on a device.

    `reach` bounds the magnitude of the integers that they bring to an accumulator: data less its zero point,
    or a bias. `nonzero` is false when the zero points are known to be 0.
    """

    __slots__ = ("_uploads", "arrays", "reach", "scalars", "spec")

    def __init__(self, arrays: tuple[Native, ...], spec: Spec, reach: int = 0):
        self.arrays, self.spec, self.reach = arrays, spec, reach
        self.scalars: tuple[int, ...] = ()  # the bits of those that are host scalars
        self._uploads: dict[object, tuple[Native, ...]] = {}

    @staticmethod
    def of(
        arrays: dict[str, Native], reach: int = 0, nonzero: bool = False, data_dtype: DType | None = None
    ) -> Parameters:
        signatures = tuple([inspect(array, name)[1] for name, array in arrays.items()])
        made = Parameters(tuple(arrays.values()), _spec(tuple(arrays), signatures, nonzero, data_dtype), reach)
        made.scalars = tuple([bits_of(x) for x in made.arrays if type(x) is np.ndarray and not x.shape])
        return made

    def mapped(self, change: Callable[[Native], Native]) -> Parameters:
        """The same values in other arrays."""
        arrays = dict(zip(self.spec.layouts, map(change, self.arrays), strict=True))
        return Parameters.of(arrays, self.reach, self.spec.nonzero, self.spec.data_dtype)

    def on(self, device: Device) -> tuple[Native, ...]:
        """The arrays as a launch takes them."""
        if not self.spec.has_host_arrays or device.place is None:
            return self.arrays
        return device.constants(self.arrays, self._uploads)

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = dict(zip(self.spec.layouts, self.arrays, strict=True))
        return Parameters.of, (arrays, self.reach, self.spec.nonzero, self.spec.data_dtype)


NO_PARAMETERS = Parameters.of({})


def _read(given: Array, argument: str) -> tuple[Native, Signature]:
    """Unlike operands, parameters may be Python numbers and lists of them."""
    if kind := find_kind(given):
        return kind.inspect(given, argument)
    try:
        return inspect(np.asarray(given), argument)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{argument} cannot be made into an array ({error}); pass one") from None


def read_on_host(given: Array, argument: str) -> np.ndarray:
    values, (*_, place) = _read(given, argument)
    if place is not None:
        raise ValueError(f"{argument} is on a device; pass host values, such as from gs.to_numpy")
    return np.asarray(values)


def _is_real(dtype: DType) -> bool:
    return dtype.kind == "f" or is_float(dtype)


def _snapshot(values: np.ndarray, dtype: DType) -> np.ndarray:
    copy = values.astype(dtype, order="C")
    copy.setflags(write=False)
    return copy


def _first(values: np.ndarray, where: np.ndarray) -> Any:
    return values[where].flat[0]


def read_scale(given: Array, argument: str) -> Native:
    """Float32 scales: a checked snapshot of host ones, or the caller's own on a device."""
    if type(given) in (float, np.float32) and _FLOAT32_TINY <= given <= _FLOAT32_MAX:
        return np.array(given, FLOAT32)
    values, (_, _, found, kind, place) = _read(given, argument)
    if place is not None:
        if found != FLOAT32:
            raise TypeError(f"{argument} is {found} on a device; convert it to float32")
        return kind.alias(values)
    if not _is_real(values.dtype) and values.dtype.kind not in "iu":
        raise TypeError(f"{argument} is {given!r}; pass real numbers")
    with np.errstate(over="ignore", under="ignore"):
        scale = _snapshot(values, FLOAT32)
    good = (scale > 0) & (scale < math.inf)
    if not good.all():
        raise ValueError(f"{argument} holds {_first(values, ~good)}; it must be positive and finite as a float32")
    return scale


def read_zero_point(given: Array, argument: str, dtype: DType) -> tuple[Native, int, int]:
    """Zero points for data of `dtype`, with the least and the greatest that they may hold."""
    if (type(given) is int or isinstance(given, np.integer)) and -MAX_ZERO_POINT <= given <= MAX_ZERO_POINT:
        return np.array(given, INT32), int(given), int(given)
    values, (_, _, found, kind, place) = _read(given, argument)
    if place is not None:
        if found != dtype:
            raise TypeError(f"{argument} is {found} on a device; convert it to the data's {dtype}")
        return kind.alias(values), *limits(dtype)
    if values.dtype.kind not in "iu" and type(given) is not int:
        raise TypeError(f"{argument} is {values.dtype}; pass integers")
    least, greatest = (int(values.min()), int(values.max())) if values.size else (0, 0)
    if max(-least, greatest) > MAX_ZERO_POINT:
        raise ValueError(f"{argument} holds {max(least, greatest, key=abs)}; keep it within ±{MAX_ZERO_POINT}")
    return _snapshot(values, INT32), least, greatest


@lru_cache(maxsize=1024)
def _factors(alpha: float, beta: float) -> Parameters:
    numbers = {"alpha": alpha, "beta": beta}
    for name, number in numbers.items():
        if not abs(number) <= _FLOAT32_MAX:
            raise ValueError(f"{name} is {number}; it must be finite as a float32")
    return Parameters.of({name: np.array(number, FLOAT32) for name, number in numbers.items()}, reach=1)


def read_factors(alpha: float, beta: float) -> Parameters:
    """Those of a float product, which take the place of its left operand's parameters."""
    if type(alpha) is type(beta) is float:
        return _factors(alpha, beta)
    for name, number in ("alpha", alpha), ("beta", beta):
        if not isinstance(number, Real):
            raise TypeError(f"{name} is a {type(number).__name__}; pass a number, such as float({name})")
    return _factors(*(x.item() if isinstance(x, np.generic) else x for x in (alpha, beta)))


UNIT_FACTORS = read_factors(1, 1)


def _convert_bias(values: np.ndarray) -> Parameters:
    layout = Layout(values.shape, values.strides, values.dtype, NUMPY, None).without_repeats()
    values = laid_out(values, layout.densified())
    if _is_real(values.dtype):
        with np.errstate(over="ignore", under="ignore"):
            narrowed = values.astype(FLOAT32, copy=False)
        if narrowed is not values and (lost := np.isinf(narrowed) & np.isfinite(values)).any():
            raise OverflowError(f"bias holds {_first(values, lost)}, which does not fit in float32")
        return Parameters.of({"bias": narrowed})
    if values.dtype.kind not in "iu":
        raise TypeError(f"bias is {values.dtype}; pass int32 or float32 values")
    extremes = int(values.min(initial=0)), int(values.max(initial=0))
    for extreme in extremes:
        if not limits(INT32)[0] <= extreme <= limits(INT32)[1]:
            raise OverflowError(f"bias holds {extreme}, which does not fit in int32; add it to an int64 result")
    return Parameters.of({"bias": values.astype(INT32, copy=False)}, reach=max(map(abs, extremes)))


@lru_cache(maxsize=1024)
def _device_bias(signature: Signature) -> tuple[Spec, int]:
    dtype = Layout.of(signature).dtype
    if dtype != INT32 and not is_float(dtype):
        raise TypeError(f"bias is {dtype} on a device; convert it to int32 or float32")
    return _spec(("bias",), (signature,), False, None), -limits(INT32)[0] if dtype == INT32 else 0


# Checking a host bias and uploading it can cost more than the product, and comparing it with the last one
# seen under its id costs far less.
_RECENT_BIASES = 256
_RECENT_BIAS_BYTES = 1 << 16
_recent_biases: dict[int, tuple[tuple[bytes, tuple[int, ...], DType], tuple[tuple[int, ...], Parameters]]] = {}


def read_bias(given: Array) -> tuple[tuple[int, ...], Parameters]:
    """A bias's shape, and its present values."""
    values, signature = _read(given, "bias")
    if type(values) is not np.ndarray:
        return signature[0], Parameters((values,), *_device_bias(signature))
    if values.nbytes > _RECENT_BIAS_BYTES:
        return values.shape, _convert_bias(values)
    content = values.tobytes(), values.shape, values.dtype
    recent = _recent_biases.get(id(given))
    if recent is None or recent[0] != content:
        if len(_recent_biases) >= _RECENT_BIASES:
            _recent_biases.clear()
        recent = _recent_biases[id(given)] = content, (values.shape, _convert_bias(values.copy()))
    return recent[1]
