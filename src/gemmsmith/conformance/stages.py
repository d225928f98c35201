"""Output stages whose parameters suit the sums that they are given, and such a stage on its own."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.conformance.answers import fault
from gemmsmith.conformance.buffers import with_gaps
from gemmsmith.conformance.cases import Problem, Shape
from gemmsmith.conformance.methods import Method, joined

_BOUNDS = {"uint8": (10, 210), "int8": (-118, 82), "int16": (-2000, 2000)}
# The mean is kept within this many steps of zero, so that a zero point can take it out.
_FURTHEST_MEAN = 800
_ACCUMULATOR_REACH = 6000


@dataclass(frozen=True)
class Stage:
    """One of GEMMLowp's three, or MatMulLowp's "acl" rounding, which is worked out from the scales."""

    kind: Literal["down", "fixedpoint", "float", "acl"]
    bounded: bool = False
    per_column: bool = False

    def __str__(self) -> str:
        return joined(self.kind, self.bounded and "bounded", self.per_column and "percolumn")

    def fitted(self, acc: np.ndarray, dtype: str, random: np.random.Generator, scale: float = 1) -> dict[str, Any]:
        """Keywords that map the sums within two deviations of their mean onto the range of the result."""
        low, high = _BOUNDS[dtype] if self.bounded else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        mean, middle = float(acc.mean()), (low + high) / 2
        real = 1 / max(4 * float(acc.std()) / (high - low), (abs(mean) + 1) / _FURTHEST_MEAN)
        offset = 0 if dtype == "int16" else round(middle - mean * real)
        if self.kind == "acl":
            step = scale / real
            clamp = gs.activations.Clamp((low - offset) * step, (high - offset) * step) if self.bounded else None
            return {"requantize": gs.Requantize(step, offset, dtype, "acl"), "activation": clamp}

        # An octave of multipliers, so that the columns' shifts differ too.
        reals = real * 2 ** random.uniform(-1, 0, acc.shape[-1]) if self.per_column else np.float64(real)
        bounds = (low, high) if self.bounded else ()
        if self.kind == "float":
            return {"requantize": gs.stages.QuantizeDownFloat(np.float32(reals), offset, dtype, *bounds)}
        if self.kind == "fixedpoint":
            multiplier, shift = gs.stages.quantized_multiplier(reals)
            return {"requantize": gs.stages.QuantizeDownFixedPoint(multiplier, shift, offset, dtype, *bounds)}
        # A multiplier of four bits leaves room in int32. This stage adds its offset first.
        shift = np.maximum(4 - np.frexp(reals)[1], 0)
        multiplier, offset = np.rint(np.ldexp(reals, shift)).astype(np.int32), round(middle / real - mean)
        return {"requantize": gs.stages.QuantizeDown(multiplier, shift, offset, dtype, *bounds)}


@dataclass(frozen=True)
class Finishing(Problem):
    """`gs.finish` of accumulators with a product's shape."""

    shape: Shape
    dtype: str
    stage: Stage
    has_bias: bool

    def _words(self) -> tuple[object, ...]:
        return self.dtype, "x".join(map(str, (*self.shape.rows, self.shape.n))), self.stage, self.has_bias and "bias"

    @property
    def kernels(self) -> Hashable:
        return self.dtype, self.stage.kind, self.stage.per_column, self.has_bias

    @property
    def size(self) -> int:
        return math.prod(self.shape.rows) * self.shape.n

    def faults(self, methods: Sequence[Method], device: gs.Device) -> list[str | None]:
        random, reach = self.random(), _ACCUMULATOR_REACH
        acc = random.integers(-reach, reach, (*self.shape.rows, self.shape.n), np.int32, endpoint=True)
        bias = random.integers(-reach, reach, self.shape.n, np.int32, endpoint=True) if self.has_bias else None
        keywords = self.stage.fitted(acc if bias is None else acc + bias, self.dtype, random)
        found = np.asarray(gs.to_numpy(gs.finish(with_gaps(acc, device), bias=bias, **keywords)))
        return [fault(found, reference.finish(acc, bias=bias, **keywords))] * len(methods)
