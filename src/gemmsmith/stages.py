"""GEMMLowp's output stages, to pass as `requantize=`. They know no scale, so their result is a plain array."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from gemmsmith.arrays import Array
from gemmsmith.dtypes import BYTES, FLOAT32, INT16, INT32, INT64, as_dtype, is_float, limits
from gemmsmith.epilogue import quantize_down
from gemmsmith.epilogue.values import Value
from gemmsmith.parameters import MAX_ZERO_POINT, Parameters, read_on_host

__all__ = ["QuantizeDown", "QuantizeDownFixedPoint", "QuantizeDownFloat", "Stage", "quantized_multiplier"]

_MAX_SHIFT = 31
_EPSILON = np.float32(1e-5)
_ZERO_POINTS = -MAX_ZERO_POINT, MAX_ZERO_POINT


@dataclass(frozen=True)
class Stage(ABC):
    """A multiplier or a shift is a host scalar, or has one value for each column and is then kept as a tuple.

    The result saturates to `dtype`, and is clamped to `low` and `high`. New values compile nothing.
    """

    formula: ClassVar[Callable[..., Value]]  # an OutputStage
    _offsets: ClassVar[tuple[int, int]] = _ZERO_POINTS
    parameters: Parameters = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        dtype = vars(self)["dtype"] = as_dtype(vars(self)["dtype"], self._argument("dtype"), (*BYTES, INT16))
        factor, offset = self._factor(), self._scalar("offset", self._offsets)
        least, greatest = limits(dtype)
        low = least if vars(self)["low"] is None else self._scalar("low", (limits(INT32)[0], greatest))
        high = greatest if vars(self)["high"] is None else self._scalar("high", (least, limits(INT32)[1]))
        if low > high:
            raise ValueError(f"{self._argument('low')} is {low}, above its high of {high}; swap them")
        scalars = {"offset": offset, "low": max(low, least), "high": min(high, greatest)}
        arrays = factor | {name: np.array(number, INT32) for name, number in scalars.items()}
        vars(self)["parameters"] = Parameters.of(arrays, data_dtype=dtype)

    @abstractmethod
    def _factor(self) -> dict[str, np.ndarray]:
        """The checked multiplier and shift, as the formula reads them."""

    def _argument(self, name: str) -> str:
        return f"{type(self).__name__}'s {name}"

    def _keep(self, name: str, values: np.ndarray) -> np.ndarray:
        """Replace a field by Python numbers, so that the record cannot change, and can be compared and hashed."""
        if any(size != 1 for size in values.shape[:-1]):
            raise ValueError(f"{self._argument(name)} has shape {values.shape}; pass a scalar, or one value per column")
        values = values.reshape(values.shape[-1:])  # a Quantized gives its scales for columns as one row
        vars(self)[name] = tuple(values.tolist()) if values.ndim else values.item()
        return values

    def _integers(self, name: str, allowed: tuple[int, int], hint: str = "") -> np.ndarray:
        given, argument = vars(self)[name], self._argument(name)
        values = read_on_host(given, argument)
        if values.dtype.kind not in "iu" and type(given) is not int and values.size:
            raise TypeError(f"{argument} is {values.dtype}; pass integers{hint}")
        if (outside := values[(values < allowed[0]) | (values > allowed[1])]).size:
            raise ValueError(f"{argument} holds {outside.flat[0]}; keep it from {allowed[0]} to {allowed[1]}{hint}")
        return self._keep(name, values.astype(INT64))

    def _scalar(self, name: str, allowed: tuple[int, int]) -> int:
        values = self._integers(name, allowed)
        if values.shape:
            raise ValueError(f"{self._argument(name)} has shape {values.shape}; pass one integer for all columns")
        return int(values)


@dataclass(frozen=True)
class _IntegerStage(Stage):
    multiplier: Any
    shift: Any
    offset: int = 0
    dtype: Any = "uint8"
    low: int | None = None
    high: int | None = None

    def _scaled_by(self, multiplier: np.ndarray, exponent: np.ndarray) -> dict[str, np.ndarray]:
        """`multiplier * 2**exponent`, with as much of a left shift as fits moved into the multiplier."""
        if multiplier.ndim and exponent.ndim and multiplier.shape != exponent.shape:
            raise ValueError(
                f"{self._argument('multiplier')} has {multiplier.size} values, but its shift has {exponent.size}; "
                "give each one value per column"
            )
        free_bits = 31 - np.frexp(multiplier)[1]
        moved = np.maximum(np.minimum(exponent, free_bits), 0)
        return {"multiplier": np.array(multiplier << moved, INT32), "exponent": np.array(exponent - moved, INT32)}


@dataclass(frozen=True)
class QuantizeDown(_IntegerStage):
    """`((acc + offset) * multiplier) >> shift`, which rounds down."""

    formula = staticmethod(quantize_down.in_integers)
    _offsets = limits(INT32)

    def _factor(self) -> dict[str, np.ndarray]:
        multiplier = self._integers("multiplier", limits(INT32))
        return self._scaled_by(multiplier, 31 - self._integers("shift", (0, _MAX_SHIFT)))


@dataclass(frozen=True)
class QuantizeDownFixedPoint(_IntegerStage):
    """`acc * multiplier / 2**31` rounded, then shifted right and rounded again, plus `offset`.

    A negative `shift` moves `acc` left first.
    """

    formula = staticmethod(quantize_down.in_fixed_point)

    def _factor(self) -> dict[str, np.ndarray]:
        hint = ", as from gs.stages.quantized_multiplier(real, ignore_epsilon=True)"
        multiplier = self._integers("multiplier", limits(INT32), hint)
        return self._scaled_by(multiplier, -self._integers("shift", (-_MAX_SHIFT, _MAX_SHIFT), hint))


@dataclass(frozen=True)
class QuantizeDownFloat(Stage):
    """`acc * multiplier + offset` in float32, rounded with ties away from zero."""

    multiplier: Any
    offset: int = 0
    dtype: Any = "uint8"
    low: int | None = None
    high: int | None = None
    formula = staticmethod(quantize_down.in_float)

    def _factor(self) -> dict[str, np.ndarray]:
        return {"multiplier": self._keep("multiplier", _read_reals(self.multiplier, self._argument("multiplier")))}


def _read_reals(given: Array, argument: str) -> np.ndarray:
    values = read_on_host(given, argument)
    if values.dtype.kind not in "iuf" and not is_float(values.dtype):
        raise TypeError(f"{argument} is {given!r}; pass real numbers")
    with np.errstate(over="ignore", under="ignore"):
        reals = values.astype(FLOAT32, order="C")
    if (bad := values[~np.isfinite(reals)]).size:
        raise ValueError(f"{argument} holds {bad.flat[0]}; it must be finite as a float32")
    return reals


def quantized_multiplier(real: Array, ignore_epsilon: bool = False) -> tuple[Any, Any]:
    """The multiplier and shift with which `QuantizeDownFixedPoint` scales by `real`, taken as a float32.

    A scalar gives two ints, and an array two int32 arrays. `real` may lie up to 1e-5 below zero. With
    `ignore_epsilon` it may not, and one that would need a shift above 31 gives (0, 0).
    """
    reals = _read_reals(real, "real")
    if (negative := reals[reals < (0 if ignore_epsilon else -_EPSILON)]).size:
        raise ValueError(f"real holds {negative.flat[0]!s}; a ratio of scales must not be negative")
    # A float32's fraction has 24 bits, so it is exact in 31 and cannot round up to 1.
    fraction, exponent = np.frexp(reals)
    vanishes = (-exponent > _MAX_SHIFT) & bool(ignore_epsilon)
    multiplier, shift = (np.where(vanishes, 0, each).astype(INT32) for each in (fraction * 2**31, -exponent))
    return (multiplier, shift) if reals.shape else (int(multiplier), int(shift))
