"""A thin layer over llvmlite's builder: operators, loops and variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from gemmsmith.kernels.cpu.target import Target

type Type = Any
I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, POINTER, VOID = ir.FloatType(), ir.PointerType(), ir.VoidType()


def vector(element: Type, lanes: int) -> Type:
    return ir.VectorType(element, lanes)


def element_of(type_: Type) -> Type:
    return type_.element if isinstance(type_, ir.VectorType) else type_


def size_of(element: Type) -> int:
    return int(element.intrinsic_name[1:]) // 8


def suffix(type_: Type) -> str:
    """How an overloaded intrinsic's name spells a type."""
    lanes = f"v{type_.count}" if isinstance(type_, ir.VectorType) else ""
    return f"{lanes}{element_of(type_).intrinsic_name}"


def _operator(name: str) -> Callable[[Reg, Reg | int], Reg]:
    return lambda self, other: self.code.emit(name, self, self.like(other))


def _comparison(symbol: str) -> Callable[[Reg, Reg | int], Reg]:
    return lambda self, other: self.code.emit("icmp_signed", symbol, self, self.like(other))


@dataclass(frozen=True, eq=False)
class Reg:
    """An LLVM value. Operators are for integers. `+` and `-` also take floats, and `+` moves a pointer by bytes."""

    code: Code
    value: Any

    @property
    def type(self) -> Type:
        return self.value.type

    @property
    def lanes(self) -> int:
        return self.type.count if isinstance(self.type, ir.VectorType) else 0

    def like(self, other: Reg | int) -> Reg:
        return other if isinstance(other, Reg) else self.code.constant(other, self.type)

    def __add__(self, other: Reg | int) -> Reg:
        if self.type == POINTER:
            return self.code.emit("gep", self, [self.code.integer(other).value], source_etype=I8)
        return self.code.emit("fadd" if element_of(self.type) == F32 else "add", self, self.like(other))

    def __sub__(self, other: Reg | int) -> Reg:
        return self.code.emit("fsub" if element_of(self.type) == F32 else "sub", self, self.like(other))

    __mul__, __floordiv__, __mod__, __rshift__ = map(_operator, ("mul", "udiv", "urem", "lshr"))
    __and__, __or__, __xor__ = map(_operator, ("and_", "or_", "xor"))
    __lt__, __le__, __gt__, __ge__, equals, differs = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))

    def min(self, other: Reg | int) -> Reg:
        return (self < other).select(self, self.like(other))

    def max(self, other: Reg | int) -> Reg:
        return (self > other).select(self, self.like(other))

    def ceil_div(self, divisor: int) -> Reg:
        return (self + (divisor - 1)) // divisor

    def select(self, if_true: Reg, if_false: Reg | int) -> Reg:
        return self.code.emit("select", self, if_true, if_true.like(if_false))

    def cast(self, instruction: str, element: Type) -> Reg:
        return self.code.emit(instruction, self, vector(element, self.lanes) if self.lanes else element)

    def resized(self, element: Type, signed: bool = True) -> Reg:
        if element == element_of(self.type):
            return self
        narrows = element.width < element_of(self.type).width
        return self.cast("trunc" if narrows else "sext" if signed else "zext", element)

    def viewed(self, element: Type) -> Reg:
        """The same bits, as a vector of other integers."""
        bits = max(self.lanes, 1) * element_of(self.type).width
        return self.code.emit("bitcast", self, vector(element, bits // element.width))

    def shuffled(self, indices: Sequence[int], other: Reg | None = None) -> Reg:
        mask = ir.Constant(vector(I32, len(indices)), list(indices))
        return self.code.emit("shuffle_vector", self, other or self, mask)

    def splat(self, lanes: int) -> Reg:
        empty = ir.Constant(vector(self.type, 1), ir.Undefined)
        return self.code.emit("insert_element", empty, self, I32(0)).shuffled([0] * lanes)

    def load(self, type_: Type = I64) -> Reg:
        # Callers' arrays may be unaligned.
        return self.code.emit("load", self, typ=type_, align=1)

    def store(self, value: Reg | int) -> None:
        self.code.emit("store", self.code.integer(value), self, align=1)


class Variable:
    """A mutable value, which LLVM keeps in a register."""

    def __init__(self, initial: Reg):
        self._type, self._slot = initial.type, initial.code.allocate(initial.type)
        self.set(initial)

    def get(self) -> Reg:
        return self._slot.load(self._type)

    def set(self, value: Reg) -> None:
        self._slot.store(value)


class Code:
    """One function under construction."""

    def __init__(self, module: Any, target: Target, name: str, parameters: Sequence[Type]):
        self.module, self.target = module, target
        self.function = ir.Function(module, ir.FunctionType(VOID, parameters), name)
        self.function.attributes.add("nounwind")
        self.arguments = [Reg(self, argument) for argument in self.function.args]
        self._prologue = ir.IRBuilder(self.function.append_basic_block())
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._prologue.position_before(self._prologue.branch(self.builder.block))

    @property
    def lane(self) -> Type:
        """The type of one lane of the dot instruction's operands and sums."""
        return F32 if self.target.dot.is_float else I32

    def zeros(self) -> Reg:
        """A vector of such lanes."""
        return self.constant(0, vector(self.lane, self.target.lanes))

    def __enter__(self) -> Code:
        return self

    def __exit__(self, *error: object) -> None:
        self.builder.ret_void()

    def emit(self, instruction: str, *operands: Any, **options: Any) -> Reg:
        bare = (operand.value if isinstance(operand, Reg) else operand for operand in operands)
        return Reg(self, getattr(self.builder, instruction)(*bare, **options))

    def constant(self, number: float | Sequence[int], type_: Type = I64) -> Reg:
        if isinstance(type_, ir.VectorType) and not isinstance(number, Sequence):
            return Reg(self, ir.Constant(type_, [number] * type_.count if number else None))
        return Reg(self, ir.Constant(type_, number))

    def integer(self, value: Reg | int) -> Reg:
        return value if isinstance(value, Reg) else self.constant(value)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit at the top of the function, so that the values can be used anywhere in it."""
        builder, self.builder = self.builder, self._prologue
        yield
        self.builder = builder

    def allocate(self, type_: Type) -> Reg:
        slot = self._prologue.alloca(type_)
        slot.type = POINTER
        return Reg(self, slot)

    def call(self, name: str, result: Type, *arguments: Reg) -> Reg:
        """Call an intrinsic, or a function of this module."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.emit("call", function, [argument.value for argument in arguments])

    def call_address(self, address: Reg, *arguments: Reg) -> None:
        signature = ir.FunctionType(VOID, [argument.type for argument in arguments])
        callee = self.builder.inttoptr(address.value, signature.as_pointer())
        self.builder.call(callee, [argument.value for argument in arguments])

    @contextmanager
    def repeat_while(self, condition: Callable[[], Reg]) -> Iterator[None]:
        test, body, after = (self.function.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.emit("cbranch", condition(), body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    @contextmanager
    def loop(self, start: Reg | int, stop: Reg | int, step: Reg | int = 1) -> Iterator[Reg]:
        counter = Variable(self.integer(start))
        with self.repeat_while(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index + step)

    @contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        with self.builder.if_then(condition.value):
            yield

    def chunks(self, total: Reg, size: int) -> Iterator[tuple[Reg, Reg | None]]:
        """Emit the caller's loop body twice: for whole chunks, then for a last, partial one and its count."""
        whole = total - total % size
        with self.loop(0, whole, size) as start:
            yield start, None
        if size > 1:
            with self.when(whole < total):
                yield whole, total - whole


def new_module(target: Target) -> Any:
    module = ir.Module()
    module.triple = target.triple
    return module
