"""Writing C, a statement at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gemmsmith.kernels.gpu.dots import dot_name
from gemmsmith.kernels.gpu.target import Target

UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}  # by size


class Element(NamedTuple):
    """The `size` bytes of a uint that start at `byte`."""

    word: str
    byte: int
    size: int

    @property
    def bits(self) -> str:
        return self.word if self.size == 4 else f"({self.word} >> {8 * self.byte} & {(1 << 8 * self.size) - 1}u)"


class Code:
    """The body of one kernel, and the functions that it calls."""

    def __init__(self, target: Target):
        self.target = target
        self.lines: list[str] = []
        self.functions: dict[str, str] = {}
        self.needs_float64 = False
        self._depth = 1
        self._uses: Counter[str] = Counter()

    def __call__(self, statement: str) -> None:
        self.lines.append("  " * self._depth + statement)

    def fresh(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"

    def let(self, type_: str, name: str, value: object) -> str:
        """Declare a variable under an unused name."""
        name = self.fresh(name)
        self(f"{type_} {name} = {value};")
        return name

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self("}")

    @contextmanager
    def loop(self, name: str, start: object, stop: object, step: object = 1, unroll: int = 1) -> Iterator[str]:
        name = self.fresh(name)
        self(f"#pragma unroll {unroll}")
        with self.block(f"for (int {name} = {start}; {name} < {stop}; {name} += {step})"):
            yield name

    def ptx(
        self, text: str, outputs: Sequence[str] = (), inputs: Sequence[str] = (), touches_memory: bool = False
    ) -> None:
        """Inline PTX, kept in program order."""
        clobbers = ' : "memory"' if touches_memory else ""
        self(f'__asm__ volatile("{text}" : {", ".join(outputs)} : {", ".join(inputs)}{clobbers});')

    def pure_ptx(self, instruction: str, *inputs: str) -> str:
        """A uint from `operands`. Unlike `ptx`, it may be moved to where there is room, or dropped."""
        result, places = self.let("uint", "word", 0), ", ".join(f"%{index}" for index in range(1 + len(inputs)))
        self(f'__asm__("{instruction} {places};" : "=r"({result}) : {", ".join(inputs)});')
        return result

    def paired(self, low: str, high: str) -> str:
        """Two ushorts as a uint. Spelled so, two floats are also narrowed by one instruction."""
        word = self.let("uint", "pair", 0)
        self(f'__asm__("mov.b32 %0, {vector(1, 2)};" : "=r"({word}) : {", ".join(operands("h", low, high))});')
        return word

    def read_bits(self, space: str, address: str, size: int, count: int = 1) -> list[Element]:
        """Neighbouring elements of `size` bytes. The address is a multiple of their whole size."""
        type_ = UNSIGNED[size * count]
        held = self.let(type_ if size * count > 4 else "uint", "held", f"*({space} const {type_} *)({address})")
        return elements_of(held, size, count)

    def dot(self, acc: str, x: str, x_signed: bool, y: str, y_signed: bool) -> None:
        """Add the products of two words of bytes to the uint `acc`."""
        self.functions |= self.target.dot.functions(x_signed, y_signed)
        self(f"{acc} = {dot_name(x_signed, y_signed)}({acc}, {x}, {y});")

    def add_bytes(self, acc: str, word: str, signed: bool) -> None:
        """Ones are the same with either sign, so they take the one that needs no correction."""
        self.dot(acc, word, signed, "0x01010101u", signed and not self.target.dot.mixes_signs)


def operands(constraint: str, *values: object) -> list[str]:
    """For `Code.ptx`."""
    return [f'"{constraint}"({value})' for value in values]


def vector(first: int, count: int) -> str:
    """PTX for `count` operands in a row."""
    return "{" + ", ".join(f"%{first + index}" for index in range(count)) + "}"


def scaled(count: object, size: int) -> str:
    return str(count) if size == 1 else f"(({count}) * {size})"


def elements_of(held: str, size: int, count: int) -> list[Element]:
    """Those of `size` bytes in a uint or a vector of them."""
    words = [f"{held}.{part}" for part in "xyzw"[: size * count // 4]] if size * count > 4 else [held]
    return [Element(word, byte, size) for word in words for byte in range(0, min(size * count, 4), size)]


def word_of(values: Sequence[str], bits: int = 8) -> str:
    """Unsigned values packed into a uint, the first lowest."""
    return " + ".join(f"((uint)({value}) << {bits * index})" for index, value in enumerate(values))
