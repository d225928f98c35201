"""What a CPU offers the kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gemmsmith.dtypes import INT8, UINT8, DType


@dataclass(frozen=True)
class Dot:
    """An instruction that adds `ways` neighbouring products into each 32-bit lane, and never saturates.

    Two ways multiply int16, to which bytes are widened first. Four ways multiply bytes.
    """

    ways: int
    mixed_signs: bool = False  # takes only unsigned × signed, in that order
    intrinsic: str | None = None  # None spells it in portable IR
    accumulates: bool = False  # whether the intrinsic takes the accumulator, as its first argument

    def __post_init__(self) -> None:
        if self.ways not in (2, 4) or (self.mixed_signs and self.ways != 4):
            raise ValueError(f"no such dot instruction: {self}")

    @property
    def element_bytes(self) -> int:
        return 4 // self.ways

    def partner(self, kept: DType, other: DType) -> DType:
        """The dtype to recode `other` to, so that it can meet `kept`."""
        return (INT8 if kept == UINT8 else UINT8) if self.mixed_signs else other

    def packed_dtype(self, dtype: DType) -> DType:
        """How packed weights are stored, before anything is known of the other operand."""
        return self.partner(UINT8, dtype)


@dataclass(frozen=True)
class Recoding:
    """Bytes of one dtype read as another, by flipping their top bit if the two differ."""

    source: DType
    target: DType

    @property
    def shift(self) -> int:
        """What that adds to each value."""
        return 0 if self.source == self.target else 128 if self.target == UINT8 else -128

    @property
    def signed(self) -> bool:
        return self.target == INT8


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    has_masks: bool  # loads and stores can leave out any bytes
    dot: Dot

    @property
    def lanes(self) -> int:
        return self.vector_bytes // 4

    @property
    def panel_vectors(self) -> int:
        """The width of a panel of B. Six rows of accumulators this wide leave registers for the operands."""
        return self.registers // 8

    @property
    def panel_width(self) -> int:
        return self.panel_vectors * self.lanes


def describe(triple: str, cpu: str, features: frozenset[str], absent: Sequence[str] = ()) -> Target:
    """The best target for a CPU with these LLVM features."""
    vector_bytes, registers, dot = 16, 32, Dot(2)
    if "avx512bw" in features:
        vector_bytes, dot = 64, Dot(2, intrinsic="llvm.x86.avx512.pmaddw.d.512")
    elif "avx2" in features:
        vector_bytes, registers, dot = 32, 16, Dot(2, intrinsic="llvm.x86.avx2.pmadd.wd")
    elif triple.startswith("x86_64"):
        registers, dot = 16, Dot(2, intrinsic="llvm.x86.sse2.pmadd.wd")
    if ("avx512vnni" if vector_bytes == 64 else "avxvnni") in features:
        dot = Dot(4, True, f"llvm.x86.avx512.vpdpbusd.{8 * vector_bytes}", accumulates=True)
    listed = ",".join([*(f"-{name}" for name in absent), *(f"+{name}" for name in sorted(features))])
    return Target(triple, cpu, listed, vector_bytes, registers, vector_bytes == 64, dot)
