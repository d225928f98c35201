"""Float products."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.conformance.products import Call, Product

_CLAMP = gs.activations.Clamp(2, 8)


@dataclass(frozen=True)
class FloatProduct(Product):
    sums_in_half: bool = False
    alpha: float = 1
    beta: float = 1
    bias: Literal["row", "full"] | None = None
    clamps: bool = False

    def _words(self) -> tuple[object, ...]:
        precision = self.dtype, self.sums_in_half and "sum16"
        bias = self.bias and f"beta{self.beta:g}-{self.bias}bias"
        return *precision, self.shape, self.layout, f"alpha{self.alpha:g}", bias, self.clamps and "clamp"

    @property
    def kernels(self) -> Hashable:
        bias = self.bias if self.beta else None
        return self.dtype, self.sums_in_half, self.layout, bias, self.clamps, bool(self.shape.planes)

    def draw(self, random: np.random.Generator) -> Call:
        shape = self.shape
        a, b = random.uniform(-1, 1, (*shape.rows, shape.k)), self.lined_up(random.uniform(-1, 1, shape.of_b))
        if self.clamps:
            # The first term centres the sums between the limits. Around zero, nine in ten would be clamped.
            a[..., 0] = 1 + a[..., 0] / 4
            b[..., 0, :] = (1 + b[..., 0, :] / 4) * (_CLAMP.low + _CLAMP.high) / 2 / self.alpha
        a, b, bias = a.astype(self.dtype), b.astype(self.dtype), None
        if self.bias:
            bias = random.uniform(-1, 1, (*shape.rows, shape.n) if self.bias == "full" else shape.n).astype(self.dtype)
        keywords: dict[str, Any] = {
            "alpha": self.alpha,
            "beta": self.beta,
            "activation": _CLAMP if self.clamps else None,
            "accumulator": "float16" if self.sums_in_half else None,
        }
        return Call(a, b, bias, keywords, reference.float_matmul(a, b, bias=bias, **keywords))
