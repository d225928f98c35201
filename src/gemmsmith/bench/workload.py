"""The data that every contender multiplies: full-range random bytes, or normally distributed floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import gemmsmith as gs
from gemmsmith.bench.shapes import Shape
from gemmsmith.dtypes import DType

_A_SCALE, _A_ZERO_POINT = 0.02, 120
_B_SCALE, _B_ZERO_POINT = 0.03, 131
_OUT_ZERO_POINT = 125
_BYTE_VARIANCE = (256**2 - 1) / 12

# Together, the input sets are more than a GPU's cache holds.
_ROTATED_BYTES = 150_000_000
_MOST_INPUT_SETS = 16
# Drawing and rounding each float of a large operand would take seconds, so they repeat. The period is a prime, so that
# no row or tile lines up with it.
_FLOAT_PERIOD = 1_048_573

# An array of floats or a `Quantized`, wherever a contender has put it.
type Operand = Any
# A, B and the bias.
type Operands = tuple[Operand, Operand, Any]


@dataclass(frozen=True)
class Workload:
    """One product, on the host. A's parameters and B's zero point are per tensor."""

    shape: Shape
    a: Operand
    b: Operand
    bias: np.ndarray | None = None
    requantize: gs.Requantize | None = None
    activation: str | None = None
    input_sets: int = 1
    """How many copies of the operands a contender on a device takes turns with."""

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (*self.a.shape[:-1], self.shape.n)

    @property
    def output(self) -> gs.Requantize:
        """`requantize`, for code that knows the product to be of bytes."""
        assert self.requantize is not None, "a float product is not requantized"
        return self.requantize

    @property
    def multiplier(self) -> np.ndarray:
        """The float32 factor from an accumulator to the result, for peers that requantize by hand."""
        return np.ravel(self.a.scale * self.b.scale / np.float32(self.output.scale))


def data_of(operand: Operand) -> Any:
    return operand.data if isinstance(operand, gs.Quantized) else operand


def cpu_workload(shape: Shape) -> Workload:
    """uint8 × uint8 with a zero point each: the pairing that ONNX Runtime gets right on every CPU."""
    draw = partial(_random_bytes, np.random.default_rng(0))
    a, b = _operands(shape, draw, draw)
    return Workload(
        shape,
        gs.Quantized(a, _A_SCALE, _A_ZERO_POINT),
        gs.Quantized(b, _B_SCALE, _B_ZERO_POINT),
        requantize=_requantize(shape),
    )


def gpu_workload(shape: Shape) -> Workload:
    """uint8 with a zero point × int8 with a scale per column, plus an int32 bias: a linear layer."""
    rng = np.random.default_rng(0)
    draw = partial(_random_bytes, rng)
    a, b = _operands(shape, draw, draw)
    return Workload(
        shape,
        gs.Quantized(a, _A_SCALE, _A_ZERO_POINT),
        _weights(b, _B_SCALE, rng),
        bias=rng.normal(0, _accumulator_spread(shape) / 2, shape.n).astype(np.int32),
        requantize=_requantize(shape),
        input_sets=_rotation(a, b),
    )


def float_workload(shape: Shape, dtype: DType, *, weight_only: bool, bias_and_gelu: bool, rotated: bool) -> Workload:
    """The sums have a spread of about 1, where GELU is neither zero nor the identity."""
    rng, spread_of_b = np.random.default_rng(0), 1 / math.sqrt(shape.k)
    draw = partial(_random_floats, rng, dtype)
    a, b = _operands(
        shape, partial(draw, 1), partial(_random_bytes, rng) if weight_only else partial(draw, spread_of_b)
    )
    return Workload(
        shape,
        a,
        _weights(b, spread_of_b / math.sqrt(_BYTE_VARIANCE), rng) if weight_only else b,
        bias=draw(0.5, shape.n) if bias_and_gelu else None,
        activation="gelu" if bias_and_gelu else None,
        input_sets=_rotation(a, b) if rotated else 1,
    )


def with_b_zero_point(workload: Workload) -> Workload:
    """A GPU workload's very arrays, with the int8 zero point that matches the CPU workload's."""
    return replace(workload, b=gs.Quantized(workload.b.data, workload.b.scale, _B_ZERO_POINT - 128))


def _operands(
    shape: Shape, draw_a: Callable[[int], np.ndarray], draw_b: Callable[[int], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    batch = (shape.batch,) if shape.batch > 1 else ()

    def matrices(draw: Callable[[int], np.ndarray], rows: int, columns: int, storage: str) -> np.ndarray:
        if storage == "T":
            return matrices(draw, columns, rows, "N").mT
        return draw(shape.batch * rows * columns).reshape(*batch, rows, columns)

    return matrices(draw_a, shape.m, shape.k, shape.layout[0]), matrices(draw_b, shape.k, shape.n, shape.layout[1])


def _random_bytes(rng: np.random.Generator, size: int) -> np.ndarray:
    # Eight bytes a draw is several times faster, which tells on gigabytes.
    return rng.integers(0, 2**64, math.ceil(size / 8), np.uint64).view(np.uint8)[:size]


def _random_floats(rng: np.random.Generator, dtype: DType, spread: float, size: int) -> np.ndarray:
    return np.resize(rng.normal(0, spread, min(size, _FLOAT_PERIOD)).astype(dtype), size)


def _weights(data: np.ndarray, typical_scale: float, rng: np.random.Generator) -> gs.Quantized:
    return gs.Quantized(data.view(np.int8), typical_scale * rng.uniform(0.5, 1.5, data.shape[-1]), per="column")


def _rotation(a: np.ndarray, b: np.ndarray) -> int:
    return min(_MOST_INPUT_SETS, math.ceil(_ROTATED_BYTES / (a.nbytes + b.nbytes)))


def _accumulator_spread(shape: Shape) -> float:
    """How far from zero a typical accumulator is: the sum's noise, plus its drift from the zero points."""
    drift = abs((127.5 - _A_ZERO_POINT) * (127.5 - _B_ZERO_POINT))
    return math.sqrt(shape.k) * _BYTE_VARIANCE + shape.k * drift


def _requantize(shape: Shape) -> gs.Requantize:
    # Results fill the byte's range and seldom saturate, since saturation would hide a wrong sum.
    steps_per_spread = 32
    scale = _A_SCALE * _B_SCALE * _accumulator_spread(shape) / steps_per_spread
    return gs.Requantize(scale, _OUT_ZERO_POINT, "uint8")
