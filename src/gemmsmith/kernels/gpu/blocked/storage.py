"""Where a work-item's lines of an operand lie: in a plain array, a packed buffer or an image.

This is all that the native, the reshaped and the packing kernels differ in.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from gemmsmith.kernels.gpu.blocked.vectors import read_run, write_run
from gemmsmith.kernels.gpu.code import Element, scaled
from gemmsmith.kernels.gpu.frame import Frame
from gemmsmith.kernels.gpu.product import Side
from gemmsmith.packing import TEXEL, Packing

Block = Sequence[Sequence[Element]]  # by line, and then by step of K


@dataclass(frozen=True)
class Form:
    """What a kernel is keyed by in an operand's storage. Strips and interleaving are only strides."""

    lines: int
    k0: int
    along_k: bool
    is_packed: bool
    is_aligned: bool = True

    @staticmethod
    def of(packing: Packing) -> Form:
        return Form(packing.p0, packing.k0, packing.along_k, is_packed=True)


def packing_numbers(name: str, packing: Packing, k: int) -> dict[str, int]:
    """What `Packed` reads."""
    return {
        f"{name}_g0": packing.g0,
        f"{name}_width": packing.shape(0, k)[1],
        f"{name}_strip_lines": packing.strip_lines,
        f"{name}_block_stride": packing.block_stride,
        f"{name}_run_stride": packing.run_stride,
    }


class Storage(ABC):
    """Lines count from the work-item's first, and K from `first_k`. A block starts at a multiple of k0."""

    def __init__(self, frame: Frame, name: str, form: Form):
        self.frame, self.code, self.name, self.form = frame, frame.code, name, form
        self.size = frame.itemsize(name)

    @abstractmethod
    def address(self, line: object, k: str, step: object) -> str:
        """Of an element of the block at `k`."""

    def read_element(self, line: object, k: str, step: object) -> Element:
        return self._read_run(self.address(line, k, step), 1)[0]

    def read_block(self, k: str) -> Block:
        length = self.form.k0 if self.form.along_k else self.form.lines
        return self._turned([self._read_run(start, length) for start in self._starts(k)])

    def write_block(self, k: str, block: Block) -> None:
        for start, run in zip(self._starts(k), self._turned(block), strict=True):
            write_run(self.code, start, run, self.form.is_aligned)

    def _starts(self, k: str) -> list[str]:
        if self.form.along_k:
            return [self.address(line, k, 0) for line in range(self.form.lines)]
        return [self.address(0, k, step) for step in range(self.form.k0)]

    def _turned(self, elements: Block) -> Block:
        """From runs to lines, or back."""
        return elements if self.form.along_k else list(zip(*elements, strict=True))

    def _read_run(self, start: str, length: int) -> list[Element]:
        return read_run(self.code, start, self.size, length, self.form.is_aligned)


class Plain(Storage):
    """Any strides. All of its lines must exist."""

    def __init__(self, frame: Frame, name: str, form: Form, side: Side, first: str):
        super().__init__(frame, name, form)
        self._side, self._first = side, first
        self._k_stride = frame.byte_stride(name, side.k_axis)
        self._lines: dict[object, str] = {
            line: self.code.let("GLOBAL const uchar *", f"{name}_line", self._line(line)) for line in range(form.lines)
        }

    def _line(self, line: object) -> str:
        indices = {self._side.line_axis: f"{self._first} + {line}", self._side.k_axis: "first_k"}
        return f"(GLOBAL const uchar *){self.frame.pointer(self.name, **indices)}"

    def address(self, line: object, k: str, step: object) -> str:
        return f"{self._lines.get(line) or self._line(line)} + ({k} + {step}) * {self._k_stride}"

    def _read_run(self, start: str, length: int) -> list[Element]:
        if self.frame.slots[self.name].dense:
            return super()._read_run(start, length)
        addresses = (f"{start} + {step} * {self._k_stride}" for step in range(length))
        return [self.code.read_bits("GLOBAL", address, self.size)[0] for address in addresses]


class Packed(Storage):
    def __init__(self, frame: Frame, name: str, form: Form, first: str):
        super().__init__(frame, name, form)
        self._strip, block = frame.divided(f"(uint)({first}) / {form.lines}", f"{name}_g0")
        corner = f"{block} * {self._number('block_stride')} + first_k * {self._number('strip_lines')}"
        self._corner = self.code.let("long", f"{name}_corner", corner)

    def _number(self, name: str) -> str:
        return self.frame[f"{self.name}_{name}"]

    def _in_strip(self, line: object, k: str, step: object) -> str:
        run, in_run = (line, step) if self.form.along_k else (step, line)
        return f"{self._corner} + {k} * {self._number('strip_lines')} + {run} * {self._number('run_stride')} + {in_run}"

    def address(self, line: object, k: str, step: object) -> str:
        offset = f"({self._strip} * {self._number('width')} + {self._in_strip(line, k, step)})"
        return f"(GLOBAL const uchar *){self.frame.pointer(self.name)} + {scaled(offset, self.size)}"


class Image(Packed):
    """Each strip is a row of texels, and an address counts elements along it."""

    def __init__(self, frame: Frame, name: str, form: Form, first: str):
        super().__init__(frame, name, form, first)
        self._image, matrix = frame.image(name)
        self._row = self.code.let("int", "image_row", f"{matrix} / {self._number('width')} + {self._strip}")

    def address(self, line: object, k: str, step: object) -> str:
        return f"(uint)({self._in_strip(line, k, step)})"

    def _read_run(self, start: str, length: int) -> list[Element]:
        places = (f"(int2)({start} / {TEXEL} + {first // TEXEL}, {self._row})" for first in range(0, length, TEXEL))
        texels = [self.code.let("uint4", "texel", f"read_imageui({self._image}, {place})") for place in places]
        words = [f"{texel}.{part}" for texel in texels for part in "xyzw"]
        if length == 1:
            x, y, z, w = words
            words = [self.code.let("uint", "lane", f"{start} & 2 ? {start} & 1 ? {w} : {z} : {start} & 1 ? {y} : {x}")]
        return [Element(word, 0, self.size) for word in words]


def storage_of(frame: Frame, name: str, form: Form, side: Side, own: str) -> Storage:
    """`own` is the work-item's first line within its group's."""
    first = f"first_{side.line_axis} + {own}"
    if not form.is_packed:
        return Plain(frame, name, form, side, first)
    return (Image if frame.slots[name].in_image else Packed)(frame, name, form, first)
