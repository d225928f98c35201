"""What float and 8-bit products share: running every method on the same operands."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

import gemmsmith as gs
from gemmsmith.conformance.answers import fault
from gemmsmith.conformance.buffers import Outputs, with_gaps
from gemmsmith.conformance.cases import Problem, Shape
from gemmsmith.conformance.methods import Method
from gemmsmith.reference import Expected


class Call(NamedTuple):
    """The arguments of `gs.matmul`, and what the reference makes of them."""

    a: Any
    b: Any
    bias: Any
    keywords: dict[str, Any]
    expected: np.ndarray | Expected

    def outputs(self, count: int, device: gs.Device) -> Outputs:
        model = self.expected.low if isinstance(self.expected, Expected) else self.expected
        return Outputs(count, model.shape, model.dtype, device)

    def faults(self, outputs: Outputs) -> list[str | None]:
        return [stray or fault(values, self.expected) for values, stray in outputs.read()]


@dataclass(frozen=True)
class Product(Problem):
    shape: Shape
    dtype: str
    layout: str = "NN"  # of A and B: N is stored by rows, and T by columns

    @property
    def size(self) -> int:
        return prod(self.shape.rows) * self.shape.n

    @abstractmethod
    def draw(self, random: np.random.Generator) -> Call:
        """A call with its arrays on the host."""

    def lined_up(self, b: Any) -> Any:
        """B, such that its batch pairs with A's batch and not with its planes."""
        return b[:, None] if self.shape.planes and not self.shape.shares_b else b

    def moved(self, call: Call, device: gs.Device) -> Call:
        def move(operand: Any, letter: str) -> Any:
            if isinstance(operand, gs.Quantized):
                return gs.Quantized(move(operand.data, letter), operand.scale, operand.zero_point)
            return with_gaps(operand, device, transposed=letter == "T")

        a, b = map(move, (call.a, call.b), self.layout)
        return call._replace(a=a, b=b, bias=None if call.bias is None else with_gaps(call.bias, device))

    def faults(self, methods: Sequence[Method], device: gs.Device) -> list[str | None]:
        call = _on_device(self, device)
        outputs = call.outputs(len(methods), device)
        packed_a, packed_b = cache(lambda x: gs.pack_lhs(call.a, x)), cache(lambda x: gs.pack_rhs(call.b, x))
        for index, method in enumerate(methods):
            a = packed_a(method.lhs) if method.lhs else call.a
            b = packed_b(method.rhs) if method.rhs or method.constant_b else call.b
            gs.matmul(a, b, bias=call.bias, out=outputs[index], config=method.blocks, **call.keywords)
        return call.faults(outputs)


@lru_cache(maxsize=64)
def _on_device(problem: Product, device: gs.Device) -> Call:
    return problem.moved(problem.draw(problem.random()), device)
