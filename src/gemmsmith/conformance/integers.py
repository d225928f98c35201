"""8-bit products."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import gemmsmith as gs
from gemmsmith import reference
from gemmsmith.conformance.cases import Problem
from gemmsmith.conformance.methods import Method
from gemmsmith.conformance.products import Call, Product
from gemmsmith.conformance.stages import Stage


@dataclass(frozen=True)
class ByteProduct(Product):
    """Without a stage the result is int32, and with one it has the operands' dtype."""

    stage: Stage | None = None
    has_bias: bool = False
    offsets: tuple[int, int] | None = None  # GEMMLowp's, which are added; otherwise zero points are drawn

    def _words(self) -> tuple[object, ...]:
        offsets = self.offsets and "offsets{:+}{:+}".format(*self.offsets)
        return self.dtype, self.shape, self.layout, offsets, self.stage or "int32", self.has_bias and "bias"

    @property
    def kernels(self) -> Hashable:
        return self.dtype, self.layout, self.stage, self.has_bias, bool(self.shape.planes)

    def random_bytes(self, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        return random.integers(0, 256, shape, np.uint8).view(self.dtype)

    def draw(self, random: np.random.Generator) -> Call:
        shape, is_scaled = self.shape, self.stage is not None and self.stage.kind == "acl"
        scales = 2 ** random.uniform(-5, 3, 2) if is_scaled else np.ones(2)
        # A drawn zero point is never 0, which would spare the kernel its correction.
        drawn = random.integers(1, 256, 2, np.uint8).view(self.dtype)
        zero_points = (drawn if self.offsets is None else np.negative(self.offsets)).tolist()
        data = self.random_bytes((*shape.rows, shape.k), random), self.lined_up(self.random_bytes(shape.of_b, random))
        a, b = map(gs.Quantized, data, scales.tolist(), zero_points)
        acc, bias = reference.matmul(a, b, out_dtype="int32"), None
        if self.has_bias:
            bias = random.normal(-acc.mean(), acc.std() / 2 + 1000, shape.n).astype(np.int32)
            acc = acc + bias
        if self.stage is None:
            return Call(a, b, bias, {"out_dtype": "int32"}, acc)
        keywords = self.stage.fitted(acc, self.dtype, random, scales.prod())
        return Call(a, b, bias, keywords, reference.matmul(a, b, bias=bias, **keywords))


@dataclass(frozen=True)
class RunTwice(Problem):
    """One plan runs again after A, B and the bias are refilled in place. Nothing of the first run may remain."""

    product: ByteProduct

    def _words(self) -> tuple[object, ...]:
        return (self.product.name,)

    @property
    def kernels(self) -> Hashable:
        return self.product.kernels

    @property
    def size(self) -> int:
        return self.product.size

    def faults(self, methods: Sequence[Method], device: gs.Device) -> list[str | None]:
        return [self._fault(method, device) for method in methods]

    def _fault(self, method: Method, device: gs.Device) -> str | None:
        random = self.random()
        first = self.product.draw(random)
        # Other values with the same distribution, which the stage's parameters therefore still suit.
        a, b = (
            gs.Quantized(self.product.random_bytes(x.shape, random), x.scale, x.zero_point) for x in (first.a, first.b)
        )
        bias = None if first.bias is None else first.bias + random.integers(1, 1000, first.bias.shape, np.int32)
        second = first._replace(expected=reference.matmul(a, b, bias=bias, **first.keywords))

        held, outputs = self.product.moved(first, device), first.outputs(1, device)
        plan = gs.Plan(held.a, held.b, bias=held.bias, out=outputs[0], config=method.blocks, **first.keywords)
        plan(held.a, held.b, held.bias, outputs[0])
        if cause := first.faults(outputs)[0]:
            return f"in the first run, {cause}"
        _overwrite(held.a.data, a.data, device)
        _overwrite(held.b.data, b.data, device)
        if bias is not None:
            _overwrite(held.bias, bias, device)
        plan(held.a, held.b, held.bias, outputs[0])
        cause = second.faults(outputs)[0]
        return cause and f"in the second run, {cause}"


def _overwrite(target: Any, values: np.ndarray, device: gs.Device) -> None:
    """As the bias of a product of zeros, since not every device's arrays can be assigned to."""
    zeros = np.zeros((*values.shape[:-1], 1), np.int8), np.zeros((1, values.shape[-1]), np.int8)
    as_they_are = gs.Requantize(1, 0, values.dtype) if values.itemsize == 1 else None
    gs.matmul(*zeros, bias=values.astype(np.int32), requantize=as_they_are, out=target, device=device)
