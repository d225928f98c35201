"""The data that every contender multiplies: full-range random bytes, requantized to uint8."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

import gemmsmith as gs
from gemmsmith.bench.shapes import Shape

_A_SCALE, _A_ZERO_POINT = 0.02, 120
_B_SCALE, _B_ZERO_POINT = 0.03, 131
_OUT_ZERO_POINT = 125
_BYTE_VARIANCE = (256**2 - 1) / 12

# Together, the input sets are more than a GPU's cache holds.
_ROTATED_BYTES = 150_000_000
_MOST_INPUT_SETS = 16

# A, B and the bias, wherever a contender has put them.
Operands: TypeAlias = tuple[gs.Quantized, gs.Quantized, Any]


@dataclass(frozen=True)
class Workload:
    """One product, on the host. A's parameters and B's zero point are per tensor."""

    shape: Shape
    a: gs.Quantized
    b: gs.Quantized
    bias: np.ndarray | None
    requantize: gs.Requantize
    input_sets: int = 1
    """How many copies of the operands a contender on a device takes turns with."""

    @property
    def multiplier(self) -> np.ndarray:
        """The float32 factor from an accumulator to the result, for peers that requantize by hand."""
        return np.ravel(self.a.scale * self.b.scale / np.float32(self.requantize.scale))


def cpu_workload(shape: Shape) -> Workload:
    """uint8 × uint8 with a zero point each: the pairing that ONNX Runtime gets right on every CPU."""
    a, b = _operands(shape, np.random.default_rng(0))
    return Workload(
        shape,
        gs.Quantized(a, _A_SCALE, _A_ZERO_POINT),
        gs.Quantized(b, _B_SCALE, _B_ZERO_POINT),
        bias=None,
        requantize=_requantize(shape),
    )


def gpu_workload(shape: Shape) -> Workload:
    """uint8 with a zero point × int8 with a scale per column, plus an int32 bias: a linear layer."""
    rng = np.random.default_rng(0)
    a, b = _operands(shape, rng)
    column_scales = _B_SCALE * rng.uniform(0.5, 1.5, shape.n)
    return Workload(
        shape,
        gs.Quantized(a, _A_SCALE, _A_ZERO_POINT),
        gs.Quantized(b.view(np.int8), column_scales, per="column"),
        bias=rng.normal(0, _accumulator_spread(shape) / 2, shape.n).astype(np.int32),
        requantize=_requantize(shape),
        input_sets=min(_MOST_INPUT_SETS, math.ceil(_ROTATED_BYTES / (a.nbytes + b.nbytes))),
    )


def with_b_zero_point(workload: Workload) -> Workload:
    """A GPU workload's very arrays, with the int8 zero point that matches the CPU workload's."""
    return replace(workload, b=gs.Quantized(workload.b.data, workload.b.scale, _B_ZERO_POINT - 128))


def _operands(shape: Shape, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    batch = (shape.batch,) if shape.batch > 1 else ()

    def matrices(rows: int, columns: int, storage: str) -> np.ndarray:
        if storage == "T":
            return matrices(columns, rows, "N").mT
        # Eight bytes a draw is several times faster, which tells on gigabytes.
        size = shape.batch * rows * columns
        words = rng.integers(0, 2**64, math.ceil(size / 8), np.uint64)
        return words.view(np.uint8)[:size].reshape(*batch, rows, columns)

    return matrices(shape.m, shape.k, shape.layout[0]), matrices(shape.k, shape.n, shape.layout[1])


def _accumulator_spread(shape: Shape) -> float:
    """How far from zero a typical accumulator is: the sum's noise, plus its drift from the zero points."""
    drift = abs((127.5 - _A_ZERO_POINT) * (127.5 - _B_ZERO_POINT))
    return math.sqrt(shape.k) * _BYTE_VARIANCE + shape.k * drift


def _requantize(shape: Shape) -> gs.Requantize:
    # Results fill the byte's range and seldom saturate, since saturation would hide a wrong sum.
    steps_per_spread = 32
    scale = _A_SCALE * _B_SCALE * _accumulator_spread(shape) / steps_per_spread
    return gs.Requantize(scale, _OUT_ZERO_POINT, "uint8")
