"""The typed values that stages compute with.

Arithmetic on a `Value` records an expression, which a printer then spells as C text or LLVM vectors.
Each operation has one meaning on every device:

    input, constant       leaves; `detail` is the name, or the bytes of the number
    add, sub, mul         integers wrap; floats round once and never contract to a fused multiply-add
    div                   floats round correctly; integers are non-negative and the divisor is positive
    and, or, xor          bitwise, or logical on BOOL
    shl, shr              by 0 to bits - 1; `shl` wraps and `shr` keeps the sign
    lt, le, eq            give BOOL, false when either side is NaN
    min, max              never meet NaN or zeros of different signs that matter
    at_least, at_most     (x, limit) of FLOAT32: NaN in x passes, and of two zeros either may result
    fma, abs, sqrt        of FLOAT32, rounded once and correctly
    select                (condition, if true, if false)
    convert               integers extend by their own sign or wrap; to float rounds to nearest even;
                          float to integer truncates and is never out of range
    bitcast               between types of one size
    float16, bfloat16     the UINT16 bits of a FLOAT32 rounded to nearest even
    from_float16          the FLOAT32 that such bits stand for

The exceptions are quick_exp2, quick_reciprocal and quick_sqrt, which may be a few ulps out. The first two may also
flush subnormal results to zero.

Arithmetic is on INT32, INT64, FLOAT32 and FLOAT64. The narrower integers are only loaded, converted and
stored, and the 16-bit floats travel as their UINT16 bits.
"""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from operator import add, or_
from typing import Any

import numpy as np

from gemmsmith.dtypes import BOOL, FLOAT32, UINT16, DType


class Varies(enum.Flag):
    """The axes of one result matrix along which a value changes."""

    NEVER = 0
    BY_ROW = 1
    BY_COLUMN = 2
    BY_ELEMENT = 3


@dataclass(frozen=True, eq=False)
class Value:
    """A node of an expression. Equal expressions are the same object, so a value can key a kernel."""

    operation: str
    dtype: DType
    varies: Varies
    operands: tuple[Value, ...]
    detail: str | bytes

    @property
    def name(self) -> str:
        """An input's name."""
        assert isinstance(self.detail, str)
        return self.detail

    @property
    def number(self) -> Any:
        """A constant's value, as a NumPy scalar."""
        assert isinstance(self.detail, bytes)
        return np.frombuffer(self.detail, self.dtype)[0]

    def to(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else _derive("convert", dtype, self)

    def bitcast(self, dtype: DType) -> Value:
        assert dtype.itemsize == self.dtype.itemsize
        return _derive("bitcast", dtype, self)

    def rounded_to(self, format_name: str) -> Value:
        return _derive(format_name, UINT16, self)

    def equals(self, other: Value | float) -> Value:
        return _binary("eq", self, other, BOOL)

    def __add__(self, other: Value | float) -> Value:
        return _binary("add", self, other)

    def __sub__(self, other: Value | float) -> Value:
        return _binary("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return _binary("sub", other, self)

    def __neg__(self) -> Value:
        return self * -1 if self.dtype.kind == "f" else _binary("sub", 0, self)

    def __abs__(self) -> Value:
        return unary("abs", self)

    def __mul__(self, other: Value | float) -> Value:
        return _binary("mul", self, other)

    def __truediv__(self, other: Value | float) -> Value:
        return _binary("div", self, other)

    __floordiv__ = __truediv__

    def __and__(self, other: Value | int) -> Value:
        return _binary("and", self, other)

    def __or__(self, other: Value | int) -> Value:
        return _binary("or", self, other)

    def __xor__(self, other: Value | int) -> Value:
        return _binary("xor", self, other)

    def __lshift__(self, other: Value | int) -> Value:
        return _binary("shl", self, other)

    def __rshift__(self, other: Value | int) -> Value:
        return _binary("shr", self, other)

    def __lt__(self, other: Value | float) -> Value:
        return _binary("lt", self, other, BOOL)

    def __le__(self, other: Value | float) -> Value:
        return _binary("le", self, other, BOOL)

    def __gt__(self, other: Value | float) -> Value:
        return _binary("lt", other, self, BOOL)

    def __ge__(self, other: Value | float) -> Value:
        return _binary("le", other, self, BOOL)

    def __bool__(self) -> bool:
        raise TypeError("a Value is only known when the kernel runs; use select()")


_NODES: dict[tuple[object, ...], Value] = {}


def _node(*fields: Any) -> Value:
    return _NODES.setdefault(fields, Value(*fields))


def named(name: str, dtype: DType, varies: Varies) -> Value:
    """An input that the kernel supplies."""
    return _node("input", dtype, varies, (), name)


def constant(number: float, dtype: DType) -> Value:
    return _node("constant", dtype, Varies.NEVER, (), np.array(number, dtype).tobytes())


def _derive(operation: str, dtype: DType, *operands: Value) -> Value:
    return _node(operation, dtype, reduce(or_, (each.varies for each in operands)), operands, "")


def _alike(left: Value | float, right: Value | float) -> tuple[Value, Value]:
    dtype = next(each.dtype for each in (left, right) if isinstance(each, Value))
    left, right = (each if isinstance(each, Value) else constant(each, dtype) for each in (left, right))
    assert left.dtype == right.dtype, f"{left.dtype} meets {right.dtype}"
    return left, right


def _binary(operation: str, left: Value | float, right: Value | float, dtype: DType | None = None) -> Value:
    left, right = _alike(left, right)
    return _derive(operation, left.dtype if dtype is None else dtype, left, right)


def unary(operation: str, operand: Value) -> Value:
    """One that gives a FLOAT32."""
    return _derive(operation, FLOAT32, operand)


def fma(x: Value, y: Value | float, z: Value | float) -> Value:
    return _derive("fma", x.dtype, *_alike(x, y), _alike(x, z)[1])


def at_least(x: Value, limit: Value | float) -> Value:
    return _binary("at_least", x, limit)


def at_most(x: Value, limit: Value | float) -> Value:
    return _binary("at_most", x, limit)


def minimum(left: Value, right: Value | float) -> Value:
    return _binary("min", left, right)


def maximum(left: Value, right: Value | float) -> Value:
    return _binary("max", left, right)


def clamp(value: Value, low: Value | float, high: Value | float) -> Value:
    return minimum(maximum(value, low), high)


def select(condition: Value, if_true: Value | float, if_false: Value | float) -> Value:
    if_true, if_false = _alike(if_true, if_false)
    return _derive("select", if_true.dtype, condition, if_true, if_false)


def total(terms: Iterable[Value]) -> Value:
    """Sum integers, grouped so that as few additions as possible are left for each element."""
    groups: dict[Varies, list[Value]] = {varies: [] for varies in Varies.__members__.values()}
    for term in terms:
        groups[term.varies].append(term)
    groups[Varies.BY_COLUMN] += groups.pop(Varies.NEVER)
    return reduce(add, (reduce(add, group) for group in reversed(groups.values()) if group))


def walk(roots: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False) -> Iterator[Value]:
    """Each value under `roots` once, in a fixed order, without looking below those that `stop` accepts."""
    pending, seen = list(roots), set()
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            yield value
            if not stop(value):
                pending += value.operands


@cache
def inputs_of(*roots: Value) -> tuple[Value, ...]:
    return tuple(value for value in walk(roots) if value.operation == "input")


@cache
def hoistable(root: Value, varies: Varies) -> tuple[Value, ...]:
    """The values that vary just so and that the work for each element reads: compute these ahead."""
    edge = walk([root], stop=lambda value: value.varies is not Varies.BY_ELEMENT)
    return tuple(value for value in edge if value.varies is varies and value.operation != "constant")


class Printer[Printed](ABC):
    """Spells expressions at one place of a result, each value once.

    `known` holds what is already at hand there: accumulators, and values that were computed ahead.
    """

    def __init__(self, load: Callable[[Value], Printed], known: Mapping[Value, Printed] | None = None):
        self.load = load
        self.known = dict(known or {})

    def __call__(self, value: Value) -> Printed:
        if value not in self.known:
            if value.operation == "input":
                self.known[value] = self.load(value)
            else:
                self.known[value] = self.spell(value, *map(self, value.operands))
        return self.known[value]

    @abstractmethod
    def spell(self, value: Value, *operands: Printed) -> Printed:
        """Emit one operation, or a constant."""
